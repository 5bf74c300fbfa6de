BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0006');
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
	finished_at DATETIME, site TEXT DEFAULT '' NOT NULL, owner TEXT, since DOUBLE DEFAULT '0' NOT NULL, spent_s DOUBLE DEFAULT '0' NOT NULL, left_s DOUBLE DEFAULT '30' NOT NULL, setbacks INTEGER DEFAULT '0' NOT NULL, idempotency_key TEXT, request_hash TEXT, host TEXT DEFAULT '' NOT NULL, data_hash TEXT, model_hash TEXT, weights_hash TEXT, is_disturbed BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_jobs PRIMARY KEY (id), 
	CONSTRAINT fk_jobs_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_jobs_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "jobs" VALUES('b8a48fa10c46','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx512-2t-a92172cd','mm','{"A": "float64[96, 80]", "B": "float64[80, 72]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.12387300012051128,NULL,'2027-01-09 15:25:46.104596','2027-01-09 15:25:46.187775','2027-01-09 15:25:54.776295','cpu:avx512-2t-a92172cd',NULL,1799508354.0,8.5652959009999,1.0,0,NULL,'52879398698c1792771d799ac2027bc1e2443217b02002d3912941216988f634','vm',NULL,NULL,NULL,1);
INSERT INTO "jobs" VALUES('5954b4b4fa1f','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx512-2t-a92172cd','décroissance','{"x": "float32[200, 202]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.13944900001661154,NULL,'2027-01-09 15:25:56.827077','2027-01-09 15:25:56.859821','2027-01-09 15:25:59.007938','cpu:avx512-2t-a92172cd',NULL,1799508359.0,2.1713587859999279,1.0,0,NULL,'00da68000580c0a2113bee5f24728579e50cd5b9adda8177f48a8771ed427930','vm',NULL,NULL,NULL,1);
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, family TEXT DEFAULT '' NOT NULL, names JSON DEFAULT '[]' NOT NULL, sizes JSON DEFAULT '[]' NOT NULL, version TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"A": "float64[96, 80]", "B": "float64[80, 72]"}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9','["i_2", "j_2", "i", "k", "j", "result", "A", "B"]','[96, 72, 96, 80, 72]','0.1.0-b689d7c8');
INSERT INTO "kernels" VALUES('cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','{"kernel": {"source": "import numpy as np\n\ndef d\u00e9croissance(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}}, "arguments": {"x": "float32[200, 202]", "rate": {"type": "float", "value": 0.5}}, "sizes": {}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 0, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68','["i_2", "i", "j", "result", "rate", "x"]','[200, 200, 202]','0.1.0-b689d7c8');
CREATE TABLE logins (
	id TEXT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	CONSTRAINT pk_logins PRIMARY KEY (id)
);
CREATE TABLE recipes (
	job TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	target TEXT NOT NULL, 
	format_version INTEGER NOT NULL, 
	recipe JSON NOT NULL, 
	parameters JSON NOT NULL, 
	ms DOUBLE NOT NULL, 
	retimed BOOLEAN NOT NULL, departures JSON DEFAULT '{}' NOT NULL, is_beaten BOOLEAN DEFAULT 0 NOT NULL, is_withheld BOOLEAN DEFAULT 0 NOT NULL, source_hash TEXT, 
	CONSTRAINT pk_recipes PRIMARY KEY (job), 
	CONSTRAINT fk_recipes_job FOREIGN KEY(job) REFERENCES jobs (id), 
	CONSTRAINT fk_recipes_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_recipes_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "recipes" VALUES('b8a48fa10c46','c1a273f2355c2a314d8c7276e59171ca99d084a55cfefb258d2eb5845f1292b2','cpu:avx512-2t-a92172cd',1,'[{"step": "tile", "loop": "i", "size": 54, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 9, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}',0.010875000043597538,1,'{}',0,0,'1aacda11ff5205a78e0242f4');
INSERT INTO "recipes" VALUES('5954b4b4fa1f','cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516','cpu:avx512-2t-a92172cd',1,'[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 16}]','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 16, "unroll": 2, "threads": 2}',0.010417000339657534,1,'{}',0,0,'eb81660f9716dc1bf25277b7');
CREATE TABLE targets (
	name TEXT NOT NULL, 
	description JSON NOT NULL, peaks JSON, 
	CONSTRAINT pk_targets PRIMARY KEY (name)
);
INSERT INTO "targets" VALUES('cpu:avx512-2t-a92172cd','{"architecture": {"name": "avx512", "machine": "x86_64", "vector_bytes": 64, "vector_registers": 32, "features": ["avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"]}, "model": "Intel(R) Xeon(R) Processor @ 2.60GHz 6 106", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 49152, "l2_bytes": 1310720, "l3_bytes": 50331648, "gpu": null}','{"flops": {"float32": 44449299882.927734, "float64": 38500873422.59322}, "bandwidths": {"65536": 39126335139.43601, "524288": 32151023740.67101, "4194304": 14938561094.57475, "33554432": 21325479644.97652, "268435456": 12790131210.774942}, "runs": 1}');
CREATE TABLE trials (
	job TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	parameters JSON NOT NULL, 
	recipe JSON NOT NULL, 
	ms DOUBLE, 
	message TEXT, 
	elapsed_s DOUBLE NOT NULL, region_ms JSON DEFAULT '[]' NOT NULL, is_disturbed BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job, number), 
	CONSTRAINT fk_trials_job FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('b8a48fa10c46',0,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 54, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 9, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',0.017581000065547414,NULL,4.9834036209999795,'[]',1);
INSERT INTO "trials" VALUES('b8a48fa10c46',1,'ok','{"library_k": 1, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 9, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',0.025733999791555107,NULL,5.0741129789998922,'[0.0012360001164779533, 0.023693000002822373]',1);
INSERT INTO "trials" VALUES('b8a48fa10c46',2,'ok','{"library_k": 0, "tile_i": 96, "tile_j": 72, "tile_k": 80, "rows_i": 8, "vectors_j": 3, "order": "i,j,k", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 2, "parallel": "i", "sharing": "static"}','[{"step": "tile", "loop": "i", "size": 48, "outer": "i_outer"}, {"step": "tile", "loop": "i", "size": 8, "outer": "i_middle"}, {"step": "tile", "loop": "j", "size": 24, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "i_middle", "j_middle", "k", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',13.75206500006243,NULL,5.1189495889998398,'[]',1);
INSERT INTO "trials" VALUES('5954b4b4fa1f',0,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 4, "vector": 16, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "j", "i"]}, {"step": "parallel", "loop": "i_middle", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "unroll", "loop": "i"}, {"step": "vectorize", "loop": "i_2", "length": 16}]',0.0064920000113488641,NULL,1.6843599090002499,'[0.0004339999577496201, 0.0056740000218269415]',1);
INSERT INTO "trials" VALUES('5954b4b4fa1f',1,'ok','{"order": "i,j", "tile_i": 200, "tile_j": 202, "jam": 1, "vector": 16, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "j", "length": 16}, {"step": "unroll", "loop": "j", "factor": 2}, {"step": "vectorize", "loop": "i_2", "length": 16}]',0.0069200000325508881,NULL,1.7371209860002637,'[0.00045399974624160677, 0.006042000222805655]',1);
INSERT INTO "trials" VALUES('5954b4b4fa1f',2,'ok','{"order": "j,i", "tile_i": 8, "tile_j": 202, "jam": 4, "vector": 8, "unroll": 2, "threads": 2}','[{"step": "tile", "loop": "i", "size": 8, "outer": "i_outer"}, {"step": "tile", "loop": "j", "size": 4, "outer": "j_middle"}, {"step": "permute", "loops": ["i_outer", "j_middle", "i", "j"]}, {"step": "parallel", "loop": "i_outer", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 8}, {"step": "unroll", "loop": "j"}, {"step": "vectorize", "loop": "i_2", "length": 16}]',0.015179999991232762,NULL,1.7731627799998933,'[0.0004080002327100374, 0.014472999737336067]',1);
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
CREATE INDEX ix_kernels_family ON kernels (family);
CREATE UNIQUE INDEX ix_jobs_idempotency ON jobs (idempotency_key);
CREATE INDEX ix_jobs_kernel ON jobs (kernel);
CREATE UNIQUE INDEX ix_jobs_site ON jobs (site, host) WHERE owner IS NOT NULL;
COMMIT;
