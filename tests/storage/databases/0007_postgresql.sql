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
    source_hash text,
    example_ms json DEFAULT '[]'::json NOT NULL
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
    is_disturbed boolean DEFAULT false NOT NULL,
    example_ms json DEFAULT '[]'::json NOT NULL
);
INSERT INTO public.alembic_version VALUES ('0007');
INSERT INTO public.jobs VALUES ('fd43b0d4464c', '73ad8d032cf5d2c5e94c55c2c6286c41397c3737cf41bfc1bc76243e9e2e8d89', 'cpu:avx512-2t-a92172cd', 'mm', '{"A": "float64[31, 29]", "B": "float64[29, 37]"}', '{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"A": "float64[31, 29]", "B": "float64[29, 37]"}, "sizes": {"M": 31, "K": 29, "N": 37}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 1631183901, "libraries": null, "budget": {"seconds": null, "trials": 2}, "start": null, "sampler": "tilewright"}', 'succeeded', 2, 0.01487800182076171, NULL, '2027-01-09 22:01:43.194642', '2027-01-09 22:01:43.26705', '2027-01-09 22:01:54.309498', 'cpu:avx512-2t-a92172cd', NULL, 1799532114.343979, 11.064333279999119, 1, 0, NULL, '23141fceac2af9614166383ebc5dc65291457775b370d0201de07886f0fdb44e', 'vm', NULL, NULL, NULL, true);
INSERT INTO public.jobs VALUES ('292d6b1307a0', 'd58a865d68a46b8f9a114af660e205534165b3deb9b7d9d0842354932851c624', 'cpu:avx512-2t-a92172cd', 'decay', '{"x": "float32[size0]", "rate": "float"}', '{"kernel": {"source": "import numpy as np\n\ndef decay(x, rate):\n    return np.exp(-rate * x)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"x": "float32[100]", "rate": {"type": "float", "value": 0.5}}, "examples": [{"x": "float32[30000]", "rate": {"type": "float", "value": 0.5}}], "sizes": {"N": [100, 30000]}, "runtime_sizes": {"x": [30000]}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 2356941664, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', 'succeeded', 3, 0.011265694864192044, NULL, '2027-01-09 22:01:59.942853', '2027-01-09 22:02:00.022415', '2027-01-09 22:02:08.554866', 'cpu:avx512-2t-a92172cd', NULL, 1799532128.569717, 8.53247592200205, 1, 0, NULL, '25fe4e8c83c6ad8ba6fbe5c116243520e1d5bf96746284df321eb45f658e3154', 'vm', NULL, NULL, NULL, true);
INSERT INTO public.kernels VALUES ('73ad8d032cf5d2c5e94c55c2c6286c41397c3737cf41bfc1bc76243e9e2e8d89', '{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"A": "float64[31, 29]", "B": "float64[29, 37]"}, "sizes": {"M": 31, "K": 29, "N": 37}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 1631183901, "libraries": null, "budget": {"seconds": null, "trials": 2}, "start": null, "sampler": "tilewright"}', '45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9', '["i_2", "j_2", "i", "k", "j", "result", "A", "B"]', '[31, 37, 31, 29, 37]', '0.1.0-fa756d31');
INSERT INTO public.kernels VALUES ('d58a865d68a46b8f9a114af660e205534165b3deb9b7d9d0842354932851c624', '{"kernel": {"source": "import numpy as np\n\ndef decay(x, rate):\n    return np.exp(-rate * x)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"x": "float32[100]", "rate": {"type": "float", "value": 0.5}}, "examples": [{"x": "float32[30000]", "rate": {"type": "float", "value": 0.5}}], "sizes": {"N": [100, 30000]}, "runtime_sizes": {"x": [30000]}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 2356941664, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}', 'fffca4ec45aa30da998eecf60ab6eb93b010fdf7568032d4036e85d0f47423e2', '["i", "result", "rate", "x"]', '[30000]', '0.1.0-fa756d31');
INSERT INTO public.recipes VALUES ('fd43b0d4464c', '73ad8d032cf5d2c5e94c55c2c6286c41397c3737cf41bfc1bc76243e9e2e8d89', 'cpu:avx512-2t-a92172cd', 1, '[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "k", "i", "j"]}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', '{"library_k": 0, "tile_i": 31, "tile_j": 37, "tile_k": 29, "rows_i": 4, "vectors_j": 5, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 1, "parallel": "j", "sharing": "static", "order_of_j_2": "i_2,j_2", "tile_i_2": 31, "tile_j_2": 37, "jam_of_j_2": 1, "vector_of_j_2": 8, "unroll_of_j_2": 1, "threads_of_j_2": 1}', 0.0018239989003632218, true, '{}', false, false, '19bee712bcf736921026f1e6', '[]');
INSERT INTO public.recipes VALUES ('292d6b1307a0', 'd58a865d68a46b8f9a114af660e205534165b3deb9b7d9d0842354932851c624', 'cpu:avx512-2t-a92172cd', 1, '[{"step": "vectorize", "loop": "i", "length": 16}, {"step": "unroll", "loop": "i", "factor": 2}]', '{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 2, "threads": 1}', 0.0018103833529103408, true, '{"unroll": 2, "threads": 1}', false, false, '1aeb96402140ee1c358d23b6', '[0.0005259971658233553, 0.006230999133549631]');
INSERT INTO public.targets VALUES ('cpu:avx512-2t-a92172cd', '{"architecture": {"name": "avx512", "machine": "x86_64", "vector_bytes": 64, "vector_registers": 32, "features": ["avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"]}, "model": "Intel(R) Xeon(R) Processor @ 2.60GHz 6 106", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 49152, "l2_bytes": 1310720, "l3_bytes": 50331648, "gpu": null}', '{"flops": {"float32": 13135628887.127777, "float64": 8564926650.388734}, "bandwidths": {"65536": 466899489592.82245, "524288": 3947243094.1005015, "4194304": 89321874164.7605, "33554432": 2508255321.4712267, "268435456": 5789818856.819158}, "runs": 1}');
INSERT INTO public.trials VALUES ('fd43b0d4464c', 0, 'ok', '{"library_k": 0, "tile_i": 31, "tile_j": 37, "tile_k": 29, "rows_i": 4, "vectors_j": 5, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 1, "parallel": "j", "sharing": "static", "order_of_j_2": "i_2,j_2", "tile_i_2": 31, "tile_j_2": 37, "jam_of_j_2": 1, "vector_of_j_2": 8, "unroll_of_j_2": 1, "threads_of_j_2": 1}', '[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "k", "i", "j"]}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', 0.0019409999367780983, NULL, 5.6480527380008425, '[]', true, '[]');
INSERT INTO public.trials VALUES ('fd43b0d4464c', 1, 'ok', '{"library_k": 1, "tile_i": 31, "tile_j": 37, "tile_k": 29, "rows_i": 4, "vectors_j": 5, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 1, "parallel": "j", "sharing": "static", "order_of_j_2": "i_2,j_2", "tile_i_2": 31, "tile_j_2": 37, "jam_of_j_2": 1, "vector_of_j_2": 8, "unroll_of_j_2": 1, "threads_of_j_2": 1}', '[{"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 8}]', 0.0023550019250251353, NULL, 5.760019719000411, '[0.0005710026016458869, 0.0015890000213403255]', true, '[]');
INSERT INTO public.trials VALUES ('292d6b1307a0', 0, 'ok', '{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 1, "threads": 2}', '[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 16}]', 0.20215969023889302, NULL, 6.49592750499869, '[]', true, '[0.0012189993867650628, 33.526300998346414]');
INSERT INTO public.trials VALUES ('292d6b1307a0', 1, 'ok', '{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 2, "threads": 2}', '[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 16}, {"step": "unroll", "loop": "i", "factor": 2}]', 0.002755752627388089, NULL, 6.702034435002133, '[]', true, '[0.0010930016287602484, 0.006947997462702915]');
INSERT INTO public.trials VALUES ('292d6b1307a0', 2, 'ok', '{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 2, "threads": 1}', '[{"step": "vectorize", "loop": "i", "length": 16}, {"step": "unroll", "loop": "i", "factor": 2}]', 0.001806086027964565, NULL, 6.897726044000592, '[]', true, '[0.0005229994712863117, 0.006236998160602525]');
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
