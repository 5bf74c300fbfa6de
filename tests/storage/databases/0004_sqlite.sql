BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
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
	finished_at DATETIME, site TEXT DEFAULT '' NOT NULL, owner TEXT, since DOUBLE DEFAULT '0' NOT NULL, spent_s DOUBLE DEFAULT '0' NOT NULL, left_s DOUBLE DEFAULT '30' NOT NULL, setbacks INTEGER DEFAULT '0' NOT NULL, idempotency_key TEXT, request_hash TEXT, 
	CONSTRAINT pk_jobs PRIMARY KEY (id), 
	CONSTRAINT fk_jobs_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_jobs_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "jobs" VALUES('33ea2d0b6e30','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx2-2t-617827ae','mm','{"A": "float64[96, 80]", "B": "float64[80, 72]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.087714000073901843,NULL,'2027-01-08 10:44:26.277712','2027-01-08 10:44:26.293193','2027-01-08 10:44:29.028591','cpu:avx2-2t-617827ae',NULL,1799405069.0,2.7282198630000494,1.0,0,NULL,'52879398698c1792771d799ac2027bc1e2443217b02002d3912941216988f634');
INSERT INTO "jobs" VALUES('9a473a40d98a','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx2-2t-617827ae','décroissance','{"x": "float32[200, 202]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.14942000007067691,NULL,'2027-01-08 10:44:29.156183','2027-01-08 10:44:29.164146','2027-01-08 10:44:31.281690','cpu:avx2-2t-617827ae',NULL,1799405071.0,2.1184456450000653,1.0,0,NULL,'258ea57e4700546ceb7391b9b0184188a86bec679daf960a6ffd65cd15072d28');
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, family TEXT DEFAULT '' NOT NULL, names JSON DEFAULT '[]' NOT NULL, sizes JSON DEFAULT '[]' NOT NULL, version TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9','["i_2", "j_2", "i", "k", "j", "result", "A", "B"]','[96, 72, 96, 80, 72]','0.1.0-a7aa5fbf');
INSERT INTO "kernels" VALUES('cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68','["i_2", "i", "j", "result", "rate", "x"]','[200, 200, 202]','0.1.0-a7aa5fbf');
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
INSERT INTO "recipes" VALUES('33ea2d0b6e30','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx2-2t-617827ae',1,'[]','{}',0.087714000073901843,1,'{}',0);
INSERT INTO "recipes" VALUES('9a473a40d98a','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx2-2t-617827ae',1,'[]','{}',0.14942000007067691,1,'{}',0);
CREATE TABLE targets (
	name TEXT NOT NULL, 
	description JSON NOT NULL, peaks JSON, 
	CONSTRAINT pk_targets PRIMARY KEY (name)
);
INSERT INTO "targets" VALUES('cpu:avx2-2t-617827ae','{"architecture": {"name": "avx2", "machine": "x86_64", "vector_bytes": 32, "vector_registers": 16, "features": ["avx2", "fma"]}, "model": "AMD EPYC 25 1", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 32768, "l2_bytes": 524288, "l3_bytes": 33554432, "gpu": null}','{"flops": {"float32": 22301408757.630413, "float64": 97486125676.89809}, "bandwidths": {"65536": 410950689559.61804, "524288": 16973068234.502144, "4194304": 27053682372.66846, "33554432": 19134863150.32256, "268435456": 22383699747.69555}, "runs": 1}');
CREATE TABLE trials (
	job TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	parameters JSON NOT NULL, 
	recipe JSON NOT NULL, 
	ms DOUBLE, 
	message TEXT, 
	elapsed_s DOUBLE NOT NULL, region_ms JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job, number), 
	CONSTRAINT fk_trials_job FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('33ea2d0b6e30',0,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',15.634738000017023,NULL,0.91225546000009672,'[]');
INSERT INTO "trials" VALUES('33ea2d0b6e30',1,'ok','{"library_k": 1, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',7.6763839999784977,NULL,0.94421825400013404,'[0.0028249999104446033, 7.665665000104127]');
INSERT INTO "trials" VALUES('33ea2d0b6e30',2,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 6, "vectors_j": 2, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 6, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 8, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 8}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',7.6794999999947322,NULL,0.96826637799995297,'[]');
INSERT INTO "trials" VALUES('9a473a40d98a',0,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',2.7937979998569062,NULL,1.416569243999902,'[0.0017630000002100132, 2.7892099999462516]');
INSERT INTO "trials" VALUES('9a473a40d98a',1,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]',3.5894700001790625,NULL,1.4379644230000395,'[0.001742999984344351, 3.5821970000142755]');
INSERT INTO "trials" VALUES('9a473a40d98a',2,'ok','{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 4, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 4}, {"step": "unroll", "loop": "i", "factor": 2}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',6.8912719998479588,NULL,1.4629871639999692,'[0.0019539997992978897, 6.882225000026665]');
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
CREATE INDEX ix_kernels_family ON kernels (family);
CREATE UNIQUE INDEX ix_jobs_site ON jobs (site) WHERE owner IS NOT NULL;
CREATE UNIQUE INDEX ix_jobs_idempotency ON jobs (idempotency_key);
CREATE INDEX ix_jobs_kernel ON jobs (kernel);
COMMIT;
