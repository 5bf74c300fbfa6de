CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.jobs (
    id text NOT NULL,
    kernel text NOT NULL,
    target text NOT NULL,
    function text NOT NULL,
    signature json NOT NULL,
    request json NOT NULL,
    state text NOT NULL,
    trial_count integer NOT NULL,
    baseline_ms double precision,
    error text,
    created_at timestamp without time zone NOT NULL,
    started_at timestamp without time zone,
    finished_at timestamp without time zone,
    site text DEFAULT ''::text NOT NULL,
    owner text,
    since double precision DEFAULT '0'::double precision NOT NULL,
    spent_s double precision DEFAULT '0'::double precision NOT NULL,
    left_s double precision DEFAULT '30'::double precision NOT NULL,
    setbacks integer DEFAULT 0 NOT NULL,
    idempotency_key text,
    request_hash text
);
CREATE TABLE public.kernels (
    fingerprint text NOT NULL,
    request json NOT NULL,
    family text DEFAULT ''::text NOT NULL,
    names json DEFAULT '[]'::json NOT NULL,
    sizes json DEFAULT '[]'::json NOT NULL,
    version text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.recipes (
    job text NOT NULL,
    kernel text NOT NULL,
    target text NOT NULL,
    format_version integer NOT NULL,
    recipe json NOT NULL,
    parameters json NOT NULL,
    ms double precision NOT NULL,
    retimed boolean NOT NULL,
    departures json DEFAULT '{}'::json NOT NULL,
    is_beaten boolean DEFAULT false NOT NULL
);
CREATE TABLE public.targets (
    name text NOT NULL,
    description json NOT NULL,
    peaks json
);
CREATE TABLE public.trials (
    job text NOT NULL,
    number integer NOT NULL,
    state text NOT NULL,
    parameters json NOT NULL,
    recipe json NOT NULL,
    ms double precision,
    message text,
    elapsed_s double precision NOT NULL,
    region_ms json DEFAULT '[]'::json NOT NULL
);
INSERT INTO public.alembic_version VALUES ('0004');
INSERT INTO public.jobs VALUES ('69507ed3ea13', 'c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2', 'cpu:avx2-2t-617827ae', 'mm', '{"A": "float64[96, 80]", "B": "float64[80, 72]"}', '{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', 'succeeded', 3, 0.09381599988955713, NULL, '2027-01-08 10:44:38.613942', '2027-01-08 10:44:38.652277', '2027-01-08 10:44:42.347695', 'cpu:avx2-2t-617827ae', NULL, 1799405082.353715, 3.6909200529999, 1, 0, NULL, '52879398698c1792771d799ac2027bc1e2443217b02002d3912941216988f634');
INSERT INTO public.jobs VALUES ('e11ae3a19b5c', 'cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516', 'cpu:avx2-2t-617827ae', 'décroissance', '{"x": "float32[200, 202]", "rate": "float"}', '{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', 'succeeded', 3, 0.15054200002850848, NULL, '2027-01-08 10:44:42.457497', '2027-01-08 10:44:42.476354', '2027-01-08 10:44:45.931823', 'cpu:avx2-2t-617827ae', NULL, 1799405085.937798, 3.457663817000139, 1, 0, NULL, '258ea57e4700546ceb7391b9b0184188a86bec679daf960a6ffd65cd15072d28');
INSERT INTO public.kernels VALUES ('c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2', '{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', '45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9', '["i_2", "j_2", "i", "k", "j", "result", "A", "B"]', '[96, 72, 96, 80, 72]', '0.1.0-a7aa5fbf');
INSERT INTO public.kernels VALUES ('cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516', '{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', '18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68', '["i_2", "i", "j", "result", "rate", "x"]', '[200, 200, 202]', '0.1.0-a7aa5fbf');
INSERT INTO public.recipes VALUES ('69507ed3ea13', 'c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2', 'cpu:avx2-2t-617827ae', 1, '[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]', '{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', 0.016806499957056076, true, '{}', false);
INSERT INTO public.recipes VALUES ('e11ae3a19b5c', 'cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516', 'cpu:avx2-2t-617827ae', 1, '[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]', '{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}', 0.010214499980065739, true, '{}', false);
INSERT INTO public.targets VALUES ('cpu:avx2-2t-617827ae', '{"architecture": {"name": "avx2", "machine": "x86_64", "vector_bytes": 32, "vector_registers": 16, "features": ["avx2", "fma"]}, "model": "AMD EPYC 25 1", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 32768, "l2_bytes": 524288, "l3_bytes": 33554432, "gpu": null}', '{"flops": {"float32": 125576280010.53513, "float64": 93672080296.8474}, "bandwidths": {"65536": 395775399147.2714, "524288": 189560210612.92258, "4194304": 148598496052.0925, "33554432": 113916643061.89944, "268435456": 38732251349.00635}, "runs": 1}');
INSERT INTO public.trials VALUES ('69507ed3ea13', 0, 'ok', '{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', '[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]', 0.01821399996515538, NULL, 1.2200410079999529, '[]');
INSERT INTO public.trials VALUES ('69507ed3ea13', 1, 'ok', '{"library_k": 1, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', '[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 4}]', 0.01863500006038521, NULL, 1.2548547889998645, '[0.0014429999737330945, 0.01660100019762467]');
INSERT INTO public.trials VALUES ('69507ed3ea13', 2, 'ok', '{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 6, "vectors_j": 2, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', '[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 6, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 8, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 8}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]', 0.02600900006655138, NULL, 1.2845073109999703, '[]');
INSERT INTO public.trials VALUES ('e11ae3a19b5c', 0, 'ok', '{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}', '[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]', 0.010449999990669312, NULL, 1.3539499749999777, '[0.000470000031782547, 0.009557999874232337]');
INSERT INTO public.trials VALUES ('e11ae3a19b5c', 1, 'ok', '{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}', '[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]', 0.010650999911376857, NULL, 1.3904219050000393, '[0.00047199978325807024, 0.009758000032888958]');
INSERT INTO public.trials VALUES ('e11ae3a19b5c', 2, 'ok', '{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 4, "unroll": 2, "threads": 2}', '[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 4}, {"step": "unroll", "loop": "i", "factor": 2}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 8}]', 0.02271200014547503, NULL, 1.4131015630000547, '[0.000490999809699133, 0.021801000002596993]');
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT pk_jobs PRIMARY KEY (id);
ALTER TABLE ONLY public.kernels
    ADD CONSTRAINT pk_kernels PRIMARY KEY (fingerprint);
ALTER TABLE ONLY public.recipes
    ADD CONSTRAINT pk_recipes PRIMARY KEY (job);
ALTER TABLE ONLY public.targets
    ADD CONSTRAINT pk_targets PRIMARY KEY (name);
ALTER TABLE ONLY public.trials
    ADD CONSTRAINT pk_trials PRIMARY KEY (job, number);
CREATE INDEX ix_jobs_created ON public.jobs USING btree (created_at);
CREATE UNIQUE INDEX ix_jobs_idempotency ON public.jobs USING btree (idempotency_key);
CREATE INDEX ix_jobs_kernel ON public.jobs USING btree (kernel);
CREATE INDEX ix_jobs_queue ON public.jobs USING btree (state, created_at);
CREATE UNIQUE INDEX ix_jobs_site ON public.jobs USING btree (site) WHERE (owner IS NOT NULL);
CREATE INDEX ix_kernels_family ON public.kernels USING btree (family);
CREATE INDEX ix_recipes_lookup ON public.recipes USING btree (kernel, target);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_kernel FOREIGN KEY (kernel) REFERENCES public.kernels(fingerprint);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_target FOREIGN KEY (target) REFERENCES public.targets(name);
ALTER TABLE ONLY public.recipes
    ADD CONSTRAINT fk_recipes_job FOREIGN KEY (job) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.recipes
    ADD CONSTRAINT fk_recipes_kernel FOREIGN KEY (kernel) REFERENCES public.kernels(fingerprint);
ALTER TABLE ONLY public.recipes
    ADD CONSTRAINT fk_recipes_target FOREIGN KEY (target) REFERENCES public.targets(name);
ALTER TABLE ONLY public.trials
    ADD CONSTRAINT fk_trials_job FOREIGN KEY (job) REFERENCES public.jobs(id) ON DELETE CASCADE;
