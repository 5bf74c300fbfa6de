BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	target TEXT NOT NULL, 
	function TEXT NOT NULL, 
	signature JSON NOT NULL, 
	request JSON NOT NULL, 
	state TEXT NOT NULL, 
	trial_count INTEGER NOT NULL, 
	baseline_ms DOUBLE, 
	error TEXT, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	finished_at DATETIME, 
	CONSTRAINT pk_jobs PRIMARY KEY (id), 
	CONSTRAINT fk_jobs_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_jobs_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "jobs" VALUES('d4e77273246c','56592dae36104fc8c2c9aa60d1f73fafc37e22f34ee672d50cf34db8a4c633e5','cpu:avx2-2t-eeabdcb0','mm','{"A": "float64[96, 80]", "B": "float64[80, 72]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "sampler": "tilewright"}','succeeded',3,0.12515500020526815,NULL,'2027-01-07 20:52:30.058508','2027-01-07 20:52:30.069183','2027-01-07 20:52:31.457057');
INSERT INTO "jobs" VALUES('f85481145805','1bf36bc8ce5fb98c6df423dfb485414042e2ddb309f6c4b824a69ad3d763c46a','cpu:avx2-2t-eeabdcb0','décroissance','{"x": "float32[200, 202]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"x": "float32[N, N + 2]", "rate": 0.5}, "sizes": {"N": 200}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "sampler": "tilewright"}','succeeded',3,0.16043100004026201,NULL,'2027-01-07 20:52:31.526916','2027-01-07 20:52:31.532003','2027-01-07 20:52:32.767263');
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('56592dae36104fc8c2c9aa60d1f73fafc37e22f34ee672d50cf34db8a4c633e5','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "sampler": "tilewright"}');
INSERT INTO "kernels" VALUES('1bf36bc8ce5fb98c6df423dfb485414042e2ddb309f6c4b824a69ad3d763c46a','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"x": "float32[N, N + 2]", "rate": 0.5}, "sizes": {"N": 200}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "sampler": "tilewright"}');
CREATE TABLE recipes (
	job TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	target TEXT NOT NULL, 
	format_version INTEGER NOT NULL, 
	recipe JSON NOT NULL, 
	parameters JSON NOT NULL, 
	ms DOUBLE NOT NULL, 
	retimed BOOLEAN NOT NULL, 
	CONSTRAINT pk_recipes PRIMARY KEY (job), 
	CONSTRAINT fk_recipes_job FOREIGN KEY(job) REFERENCES jobs (id), 
	CONSTRAINT fk_recipes_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_recipes_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "recipes" VALUES('d4e77273246c','56592dae36104fc8c2c9aa60d1f73fafc37e22f34ee672d50cf34db8a4c633e5','cpu:avx2-2t-eeabdcb0',1,'[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 6, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 8, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 8}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 6, "vectors_j": 2, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}',0.027742000384023413,1);
INSERT INTO "recipes" VALUES('f85481145805','1bf36bc8ce5fb98c6df423dfb485414042e2ddb309f6c4b824a69ad3d763c46a','cpu:avx2-2t-eeabdcb0',1,'[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}',0.014469500001723645,1);
CREATE TABLE targets (
	name TEXT NOT NULL, 
	description JSON NOT NULL, 
	CONSTRAINT pk_targets PRIMARY KEY (name)
);
INSERT INTO "targets" VALUES('cpu:avx2-2t-eeabdcb0','{"architecture": {"name": "avx2", "machine": "x86_64", "vector_bytes": 32, "vector_registers": 16, "features": ["avx2", "fma"]}, "model": "AMD EPYC 25 1", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 32768, "l2_bytes": 524288, "l3_bytes": 33554432}');
CREATE TABLE trials (
	job TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	parameters JSON NOT NULL, 
	recipe JSON NOT NULL, 
	ms DOUBLE, 
	message TEXT, 
	elapsed_s DOUBLE NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job, number), 
	CONSTRAINT fk_trials_job FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('d4e77273246c',0,'ok','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.028303000362939201,NULL,0.99788971500038315);
INSERT INTO "trials" VALUES('d4e77273246c',1,'ok','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 6, "vectors_j": 2, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 6, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 8, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 8}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.027531000341696199,NULL,1.0244940009997663);
INSERT INTO "trials" VALUES('d4e77273246c',2,'ok','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "j", "sharing": "static"}','[{"step": "tile", "loop": "j", "size": 36, "outer": "j_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["j_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "j_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_middle", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.028653999834205024,NULL,1.0460615729998608);
INSERT INTO "trials" VALUES('f85481145805',0,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.012262999916856643,NULL,0.95920750999994198);
INSERT INTO "trials" VALUES('f85481145805',1,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.013124000361131039,NULL,0.98182075299973803);
INSERT INTO "trials" VALUES('f85481145805',2,'ok','{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 4, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 4}, {"step": "unroll", "loop": "i", "factor": 2}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.028423000003385823,NULL,1.0032673080004315);
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
COMMIT;
