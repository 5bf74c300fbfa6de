BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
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
INSERT INTO "jobs" VALUES('74cae1cd71c2','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx2-2t-617827ae','mm','{"A": "float64[96, 80]", "B": "float64[80, 72]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.11993499992968282,NULL,'2027-01-07 20:52:44.309041','2027-01-07 20:52:44.321572','2027-01-07 20:52:46.531817','cpu:avx2-2t-617827ae',NULL,1799355166.0,2.2115796949992728,1.0,0,NULL,'52879398698c1792771d799ac2027bc1e2443217b02002d3912941216988f634');
INSERT INTO "jobs" VALUES('9b3f21958886','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx2-2t-617827ae','décroissance','{"x": "float32[200, 202]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.21103599920024863,NULL,'2027-01-07 20:52:46.701680','2027-01-07 20:52:46.714319','2027-01-07 20:52:48.852873','cpu:avx2-2t-617827ae',NULL,1799355168.0,2.1399564309995185,1.0,0,NULL,'258ea57e4700546ceb7391b9b0184188a86bec679daf960a6ffd65cd15072d28');
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, family TEXT DEFAULT '' NOT NULL, names JSON DEFAULT '[]' NOT NULL, sizes JSON DEFAULT '[]' NOT NULL, version TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9','["i_2", "j_2", "i", "k", "j", "result", "A", "B"]','[96, 72, 96, 80, 72]','0.1.0-58ddd8ba');
INSERT INTO "kernels" VALUES('cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {"N": 200}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68','["i_2", "i", "j", "result", "rate", "x"]','[200, 200, 202]','0.1.0-58ddd8ba');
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
INSERT INTO "recipes" VALUES('74cae1cd71c2','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx2-2t-617827ae',1,'[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}',0.021750000087195076,1,'{}',0);
INSERT INTO "recipes" VALUES('9b3f21958886','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx2-2t-617827ae',1,'[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}',0.01361599970550742,1,'{}',0);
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
	elapsed_s DOUBLE NOT NULL, region_ms JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job, number), 
	CONSTRAINT fk_trials_job FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('74cae1cd71c2',0,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 3, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 12, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 12}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.020849999600613955,NULL,0.85766266099926725,'[]');
INSERT INTO "trials" VALUES('74cae1cd71c2',1,'ok','{"library_k": 1, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 3, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.023223999960464425,NULL,0.88914404299976013,'[0.002054000105999876, 0.02000699987547705]');
INSERT INTO "trials" VALUES('74cae1cd71c2',2,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 6, "vectors_j": 2, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "cache_tile", "layout_A": "panels", "layout_B": "panels", "vector": 4, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 6, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 8, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 4}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "stage", "loop": "i_outer", "array": "B", "panel": 8}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 4}]',0.021279999600665178,NULL,0.91105689199957851,'[]');
INSERT INTO "trials" VALUES('9b3f21958886',0,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.012964000234205741,NULL,0.82439523999983067,'[0.0007510006980737671, 0.011531000382092316]');
INSERT INTO "trials" VALUES('9b3f21958886',1,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.013183999726606999,NULL,0.84795314399980271,'[0.0007520002327510156, 0.0117110002975096]');
INSERT INTO "trials" VALUES('9b3f21958886',2,'ok','{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 4, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 4}, {"step": "unroll", "loop": "i", "factor": 2}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 8}]',0.028684000426437706,NULL,0.869102340999234,'[0.0007609996828250587, 0.02739100000326289]');
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
CREATE INDEX ix_kernels_family ON kernels (family);
CREATE UNIQUE INDEX ix_jobs_site ON jobs (site) WHERE owner IS NOT NULL;
CREATE UNIQUE INDEX ix_jobs_idempotency ON jobs (idempotency_key);
CREATE INDEX ix_jobs_kernel ON jobs (kernel);
COMMIT;
