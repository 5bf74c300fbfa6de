BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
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
INSERT INTO "jobs" VALUES('a4cf4fba3225','99f6a1546e351037410f241614c61a4d99c2419394f627ef2b40c484af474879','cpu:avx2-2t-617827ae','mm','{"A": "float64[96, 80]", "B": "float64[80, 72]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.096430999292351771,NULL,'2027-01-07 20:52:35.519039','2027-01-07 20:52:35.526641','2027-01-07 20:52:37.502137');
INSERT INTO "jobs" VALUES('6eee677e9d75','ef8a49666231736e28fb36a5cc6b57b2a82f91e89ee9e1978019fa5441f46f41','cpu:avx2-2t-617827ae','décroissance','{"x": "float32[200, 202]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"x": "float32[N, N + 2]", "rate": 0.5}, "sizes": {"N": 200}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.18105900016962551,NULL,'2027-01-07 20:52:37.605361','2027-01-07 20:52:37.609094','2027-01-07 20:52:39.656923');
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, family TEXT DEFAULT '' NOT NULL, names JSON DEFAULT '[]' NOT NULL, sizes JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('99f6a1546e351037410f241614c61a4d99c2419394f627ef2b40c484af474879','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9','["i_2", "j_2", "i", "k", "j", "result", "A", "B"]','[96, 72, 96, 80, 72]');
INSERT INTO "kernels" VALUES('ef8a49666231736e28fb36a5cc6b57b2a82f91e89ee9e1978019fa5441f46f41','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "function": null, "modules": {}}, "arguments": {"x": "float32[N, N + 2]", "rate": 0.5}, "sizes": {"N": 200}, "data": null, "target": "cpu", "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68','["i_2", "i", "j", "result", "rate", "x"]','[200, 200, 202]');
CREATE TABLE recipes (
	job TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	target TEXT NOT NULL, 
	format_version INTEGER NOT NULL, 
	recipe JSON NOT NULL, 
	parameters JSON NOT NULL, 
	ms DOUBLE NOT NULL, 
	retimed BOOLEAN NOT NULL, departures JSON DEFAULT '{}' NOT NULL, is_beaten BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_recipes PRIMARY KEY (job), 
	CONSTRAINT fk_recipes_job FOREIGN KEY(job) REFERENCES jobs (id), 
	CONSTRAINT fk_recipes_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_recipes_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "recipes" VALUES('a4cf4fba3225','99f6a1546e351037410f241614c61a4d99c2419394f627ef2b40c484af474879','cpu:avx2-2t-617827ae',1,'[{"step": "tile", "loop": "j", "size": 36, "outer": "j_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["j_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "j_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_middle", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "j", "sharing": "static"}',0.023042999600875191,1,'{"order": "j,k,i", "parallel": "j"}',0);
INSERT INTO "recipes" VALUES('6eee677e9d75','ef8a49666231736e28fb36a5cc6b57b2a82f91e89ee9e1978019fa5441f46f41','cpu:avx2-2t-617827ae',1,'[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}',0.013355000191950239,1,'{"jam": 1}',0);
CREATE TABLE targets (
	name TEXT NOT NULL, 
	description JSON NOT NULL, 
	CONSTRAINT pk_targets PRIMARY KEY (name)
);
INSERT INTO "targets" VALUES('cpu:avx2-2t-617827ae','{"architecture": {"name": "avx2", "machine": "x86_64", "vector_bytes": 32, "vector_registers": 16, "features": ["avx2", "fma"]}, "model": "AMD EPYC 25 1", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 32768, "l2_bytes": 524288, "l3_bytes": 33554432, "gpu": null}');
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
INSERT INTO "trials" VALUES('a4cf4fba3225',0,'ok','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.017252999896300025,NULL,0.67994738099969254);
INSERT INTO "trials" VALUES('a4cf4fba3225',1,'ok','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 6, "vectors_j": 2, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 6, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 8, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 8}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.016832000255817547,NULL,0.70356023800013645);
INSERT INTO "trials" VALUES('a4cf4fba3225',2,'ok','{"tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "j", "sharing": "static"}','[{"step": "tile", "loop": "j", "size": 36, "outer": "j_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["j_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "j_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_middle", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.016891999621293508,NULL,0.72505190799984121);
INSERT INTO "trials" VALUES('6eee677e9d75',0,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.012022000191791449,NULL,0.74450521600010688);
INSERT INTO "trials" VALUES('6eee677e9d75',1,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.012413000149535947,NULL,0.76707853400057502);
INSERT INTO "trials" VALUES('6eee677e9d75',2,'ok','{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 4, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 4}, {"step": "unroll", "loop": "i", "factor": 2}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.027652000426314771,NULL,0.78824494400032563);
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
CREATE INDEX ix_kernels_family ON kernels (family);
COMMIT;
