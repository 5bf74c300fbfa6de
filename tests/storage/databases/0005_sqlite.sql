BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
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
	finished_at DATETIME, site TEXT DEFAULT '' NOT NULL, owner TEXT, since DOUBLE DEFAULT '0' NOT NULL, spent_s DOUBLE DEFAULT '0' NOT NULL, left_s DOUBLE DEFAULT '30' NOT NULL, setbacks INTEGER DEFAULT '0' NOT NULL, idempotency_key TEXT, request_hash TEXT, host TEXT DEFAULT '' NOT NULL, data_hash TEXT, model_hash TEXT, weights_hash TEXT, 
	CONSTRAINT pk_jobs PRIMARY KEY (id), 
	CONSTRAINT fk_jobs_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_jobs_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "jobs" VALUES('bbe59da4071b','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx512-2t-a92172cd','mm','{"A": "float64[96, 80]", "B": "float64[80, 72]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.18418675017528585,NULL,'2027-01-09 14:55:45.092139','2027-01-09 14:55:45.116027','2027-01-09 14:55:48.405049','cpu:avx512-2t-a92172cd',NULL,1799506548.0,3.2888368889998674,1.0,0,NULL,'52879398698c1792771d799ac2027bc1e2443217b02002d3912941216988f634','vm',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES('0593845fd5e7','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx512-2t-a92172cd','décroissance','{"x": "float32[200, 202]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.25880100020003738,NULL,'2027-01-09 14:55:49.837742','2027-01-09 14:55:49.855857','2027-01-09 14:55:52.770349','cpu:avx512-2t-a92172cd',NULL,1799506552.0,2.9172308429997429,1.0,0,NULL,'258ea57e4700546ceb7391b9b0184188a86bec679daf960a6ffd65cd15072d28','vm',NULL,NULL,NULL);
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, family TEXT DEFAULT '' NOT NULL, names JSON DEFAULT '[]' NOT NULL, sizes JSON DEFAULT '[]' NOT NULL, version TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9','["i_2", "j_2", "i", "k", "j", "result", "A", "B"]','[96, 72, 96, 80, 72]','0.1.0-2c2758fd');
INSERT INTO "kernels" VALUES('cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68','["i_2", "i", "j", "result", "rate", "x"]','[200, 200, 202]','0.1.0-2c2758fd');
CREATE TABLE logins (
	id TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	CONSTRAINT pk_logins PRIMARY KEY (id)
);
INSERT INTO "logins" VALUES('HVHshFeIf_EhnvRlUHx4qA','2027-02-08 14:55:52.811883');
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
INSERT INTO "recipes" VALUES('bbe59da4071b','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx512-2t-a92172cd',1,'[]','{}',0.18418675017528585,1,'{}',0);
INSERT INTO "recipes" VALUES('0593845fd5e7','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx512-2t-a92172cd',1,'[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 16}]','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 16, "unroll": 2, "threads": 2}',7.9734400001143513,1,'{"jam": 1}',0);
CREATE TABLE targets (
	name TEXT NOT NULL, 
	description JSON NOT NULL, peaks JSON, 
	CONSTRAINT pk_targets PRIMARY KEY (name)
);
INSERT INTO "targets" VALUES('cpu:avx512-2t-a92172cd','{"architecture": {"name": "avx512", "machine": "x86_64", "vector_bytes": 64, "vector_registers": 32, "features": ["avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"]}, "model": "Intel(R) Xeon(R) Processor @ 2.60GHz 6 106", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 49152, "l2_bytes": 1310720, "l3_bytes": 50331648, "gpu": null}','{"flops": {"float32": 119537275499.7481, "float64": 51179162128.802704}, "bandwidths": {"65536": 19148537356.26007, "524288": 17560745744.241974, "4194304": 17096791361.074862, "33554432": 17524950889.462135, "268435456": 17024789963.590933}, "runs": 1}');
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
INSERT INTO "trials" VALUES('bbe59da4071b',0,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 54, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 9, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',5.4672090000167373,NULL,1.8649049770001511,'[]');
INSERT INTO "trials" VALUES('bbe59da4071b',1,'ok','{"library_k": 1, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',7.5228320001770044,NULL,1.8968182550001984,'[0.003873999958159402, 7.49702300026911]');
INSERT INTO "trials" VALUES('bbe59da4071b',2,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 8, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 8, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',6.4213699997708318,NULL,1.9249670990002414,'[]');
INSERT INTO "trials" VALUES('0593845fd5e7',0,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 16, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 16}]',0.0082750002547982149,NULL,2.4674075439997978,'[0.0006369996299326885, 0.006869000117148971]');
INSERT INTO "trials" VALUES('0593845fd5e7',1,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 16, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 16}]',0.0085349997789307963,NULL,2.5031138269996518,'[0.0006479999683506321, 0.007225999979709741]');
INSERT INTO "trials" VALUES('0593845fd5e7',2,'ok','{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 8}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 16}]',5.9803839999403863,NULL,2.5350270369999635,'[0.0033090000215452164, 5.950191000010818]');
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
CREATE INDEX ix_kernels_family ON kernels (family);
CREATE UNIQUE INDEX ix_jobs_idempotency ON jobs (idempotency_key);
CREATE INDEX ix_jobs_kernel ON jobs (kernel);
CREATE UNIQUE INDEX ix_jobs_site ON jobs (site, host) WHERE owner IS NOT NULL;
COMMIT;
