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
    request_hash text,
    host text DEFAULT ''::text NOT NULL,
    data_hash text,
    model_hash text,
    weights_hash text,
    is_disturbed boolean DEFAULT false NOT NULL
);
CREATE TABLE public.kernels (
    fingerprint text NOT NULL,
    request json NOT NULL,
    family text DEFAULT ''::text NOT NULL,
    names json DEFAULT '[]'::json NOT NULL,
    sizes json DEFAULT '[]'::json NOT NULL,
    version text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.logins (
    id text NOT NULL,
    expires_at timestamp without time zone NOT NULL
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
    is_beaten boolean DEFAULT false NOT NULL,
    is_withheld boolean DEFAULT false NOT NULL,
    source_hash text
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
    region_ms json DEFAULT '[]'::json NOT NULL,
    is_disturbed boolean DEFAULT false NOT NULL
);
INSERT INTO public.alembic_version VALUES ('0006');
INSERT INTO public.jobs VALUES ('530a99e38b77', 'cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516', 'cpu:avx512-2t-a92172cd', 'décroissance', '{"x": "float32[200, 202]", "rate": "float"}', '{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', 'succeeded', 3, 0.13502899992090533, NULL, '2027-01-09 15:26:12.586868', '2027-01-09 15:26:12.62867', '2027-01-09 15:26:15.130407', 'cpu:avx512-2t-a92172cd', NULL, 1799508375.141285, 2.502263775999836, 1, 0, NULL, '00da68000580c0a2113bee5f24728579e50cd5b9adda8177f48a8771ed427930', 'vm', NULL, NULL, NULL, true);
INSERT INTO public.jobs VALUES ('c748cd82b0cc', 'c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2', 'cpu:avx512-2t-a92172cd', 'mm', '{"A": "float64[96, 80]", "B": "float64[80, 72]"}', '{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', 'succeeded', 3, 0.188656999853265, NULL, '2027-01-09 15:26:04.764514', '2027-01-09 15:26:04.819032', '2027-01-09 15:26:09.505452', 'cpu:avx512-2t-a92172cd', NULL, 1799508369.521311, 4.68503032100034, 1, 0, NULL, '52879398698c1792771d799ac2027bc1e2443217b02002d3912941216988f634', 'vm', NULL, NULL, NULL, true);
INSERT INTO public.kernels VALUES ('c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2', '{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', '45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9', '["i_2", "j_2", "i", "k", "j", "result", "A", "B"]', '[96, 72, 96, 80, 72]', '0.1.0-b689d7c8');
INSERT INTO public.kernels VALUES ('cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516', '{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', '18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68', '["i_2", "i", "j", "result", "rate", "x"]', '[200, 200, 202]', '0.1.0-b689d7c8');
INSERT INTO public.recipes VALUES ('c748cd82b0cc', 'c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2', 'cpu:avx512-2t-a92172cd', 1, '[{"step": "tile", "loop": "i", "size": 54, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 9, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', '{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', 0.020199000118736876, true, '{}', false, false, '1aacda11ff5205a78e0242f4');
INSERT INTO public.recipes VALUES ('530a99e38b77', 'cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516', 'cpu:avx512-2t-a92172cd', 1, '[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 16}]', '{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 16, "unroll": 2, "threads": 2}', 0.01040699999066419, true, '{}', false, false, 'eb81660f9716dc1bf25277b7');
INSERT INTO public.targets VALUES ('cpu:avx512-2t-a92172cd', '{"architecture": {"name": "avx512", "machine": "x86_64", "vector_bytes": 64, "vector_registers": 32, "features": ["avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"]}, "model": "Intel(R) Xeon(R) Processor @ 2.60GHz 6 106", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 49152, "l2_bytes": 1310720, "l3_bytes": 50331648, "gpu": null}', '{"flops": {"float32": 81188040720.08545, "float64": 14000601049.429531}, "bandwidths": {"65536": 227152720565.99158, "524288": 187916845883.5753, "4194304": 24135746541.25629, "33554432": 11925374431.110437, "268435456": 7188753390.060905}, "runs": 1}');
INSERT INTO public.trials VALUES ('c748cd82b0cc', 0, 'ok', '{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', '[{"step": "tile", "loop": "i", "size": 54, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 9, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', 0.017584000033821212, NULL, 2.380444233000162, '[]', true);
INSERT INTO public.trials VALUES ('c748cd82b0cc', 1, 'ok', '{"library_k": 1, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', '[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', 0.023067999791237526, NULL, 2.4439595170001667, '[0.0011379997886251658, 0.021492000087164342]', true);
INSERT INTO public.trials VALUES ('c748cd82b0cc', 2, 'ok', '{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 8, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}', '[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 8, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', 0.018707999970501987, NULL, 2.4893544700003076, '[]', true);
INSERT INTO public.trials VALUES ('530a99e38b77', 0, 'ok', '{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 16, "unroll": 2, "threads": 2}', '[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 16}]', 0.013327000033314107, NULL, 2.0312489120001374, '[0.0006700001904391684, 0.012149999747634865]', true);
INSERT INTO public.trials VALUES ('530a99e38b77', 1, 'ok', '{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 16, "unroll": 2, "threads": 2}', '[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 16}]', 0.010785000085888896, NULL, 2.0908376020001924, '[0.00039500037019024603, 0.009934999980032444]', true);
INSERT INTO public.trials VALUES ('530a99e38b77', 2, 'ok', '{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}', '[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 8}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 16}]', 0.022529000034410274, NULL, 2.147385998000118, '[0.00041599969335948117, 0.021776999801659258]', true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT pk_jobs PRIMARY KEY (id);
ALTER TABLE ONLY public.kernels
    ADD CONSTRAINT pk_kernels PRIMARY KEY (fingerprint);
ALTER TABLE ONLY public.logins
    ADD CONSTRAINT pk_logins PRIMARY KEY (id);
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
CREATE UNIQUE INDEX ix_jobs_site ON public.jobs USING btree (site, host) WHERE (owner IS NOT NULL);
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
