BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0007');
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
INSERT INTO "jobs" VALUES('ad1b4692fc6e','73ad8d032cf5d2c5e94c55c2c6286c41397c3737cf41bfc1bc76243e9e2e8d89','cpu:avx512-2t-a92172cd','mm','{"A": "float64[31, 29]", "B": "float64[29, 37]"}','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"A": "float64[31, 29]", "B": "float64[29, 37]"}, "sizes": {"M": 31, "K": 29, "N": 37}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 3131078092, "libraries": null, "budget": {"seconds": null, "trials": 2}, "start": null, "sampler": "tilewright"}','succeeded',2,0.014890003512846306,NULL,'2027-01-09 22:01:13.225812','2027-01-09 22:01:13.294225','2027-01-09 22:01:21.646264','cpu:avx512-2t-a92172cd',NULL,1799532081.0,8.4209600159992988,1.0,0,NULL,'23141fceac2af9614166383ebc5dc65291457775b370d0201de07886f0fdb44e','vm',NULL,NULL,NULL,1);
INSERT INTO "jobs" VALUES('13aecb5530cc','d58a865d68a46b8f9a114af660e205534165b3deb9b7d9d0842354932851c624','cpu:avx512-2t-a92172cd','decay','{"x": "float32[size0]", "rate": "float"}','{"kernel": {"source": "import numpy as np\n\ndef decay(x, rate):\n    return np.exp(-rate * x)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"x": "float32[100]", "rate": {"type": "float", "value": 0.5}}, "examples": [{"x": "float32[30000]", "rate": {"type": "float", "value": 0.5}}], "sizes": {"N": [100, 30000]}, "runtime_sizes": {"x": [30000]}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 538293365, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','succeeded',3,0.011318686318247277,NULL,'2027-01-09 22:01:27.385701','2027-01-09 22:01:27.494911','2027-01-09 22:01:34.759360','cpu:avx512-2t-a92172cd',NULL,1799532094.0,7.2697791999999026,1.0,0,NULL,'25fe4e8c83c6ad8ba6fbe5c116243520e1d5bf96746284df321eb45f658e3154','vm',NULL,NULL,NULL,1);
CREATE TABLE kernels (
	fingerprint TEXT NOT NULL, 
	request JSON NOT NULL, family TEXT DEFAULT '' NOT NULL, names JSON DEFAULT '[]' NOT NULL, sizes JSON DEFAULT '[]' NOT NULL, version TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (fingerprint)
);
INSERT INTO "kernels" VALUES('73ad8d032cf5d2c5e94c55c2c6286c41397c3737cf41bfc1bc76243e9e2e8d89','{"kernel": {"source": "def mm(A, B):\n    return A @ B\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"A": "float64[31, 29]", "B": "float64[29, 37]"}, "sizes": {"M": 31, "K": 29, "N": 37}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 3131078092, "libraries": null, "budget": {"seconds": null, "trials": 2}, "start": null, "sampler": "tilewright"}','45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9','["i_2", "j_2", "i", "k", "j", "result", "A", "B"]','[31, 37, 31, 29, 37]','0.1.0-fa756d31');
INSERT INTO "kernels" VALUES('d58a865d68a46b8f9a114af660e205534165b3deb9b7d9d0842354932851c624','{"kernel": {"source": "import numpy as np\n\ndef decay(x, rate):\n    return np.exp(-rate * x)\n", "filename": "<kernel>", "first_line": 1, "model": null, "function": null, "modules": {}, "captures": {}}, "arguments": {"x": "float32[100]", "rate": {"type": "float", "value": 0.5}}, "examples": [{"x": "float32[30000]", "rate": {"type": "float", "value": 0.5}}], "sizes": {"N": [100, 30000]}, "runtime_sizes": {"x": [30000]}, "data": null, "target": "cpu", "caller": null, "space": {}, "constraints": [], "seed": 538293365, "libraries": null, "budget": {"seconds": null, "trials": 3}, "start": null, "sampler": "tilewright"}','fffca4ec45aa30da998eecf60ab6eb93b010fdf7568032d4036e85d0f47423e2','["i", "result", "rate", "x"]','[30000]','0.1.0-fa756d31');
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
	retimed BOOLEAN NOT NULL, departures JSON DEFAULT '{}' NOT NULL, is_beaten BOOLEAN DEFAULT 0 NOT NULL, is_withheld BOOLEAN DEFAULT 0 NOT NULL, source_hash TEXT, example_ms JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_recipes PRIMARY KEY (job), 
	CONSTRAINT fk_recipes_job FOREIGN KEY(job) REFERENCES jobs (id), 
	CONSTRAINT fk_recipes_kernel FOREIGN KEY(kernel) REFERENCES kernels (fingerprint), 
	CONSTRAINT fk_recipes_target FOREIGN KEY(target) REFERENCES targets (name)
);
INSERT INTO "recipes" VALUES('ad1b4692fc6e','73ad8d032cf5d2c5e94c55c2c6286c41397c3737cf41bfc1bc76243e9e2e8d89','cpu:avx512-2t-a92172cd',1,'[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "k", "i", "j"]}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]','{"library_k": 0, "tile_i": 31, "tile_j": 37, "tile_k": 29, "rows_i": 4, "vectors_j": 5, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 1, "parallel": "j", "sharing": "static", "order_of_j_2": "i_2,j_2", "tile_i_2": 31, "tile_j_2": 37, "jam_of_j_2": 1, "vector_of_j_2": 8, "unroll_of_j_2": 1, "threads_of_j_2": 1}',0.0019180006347596645,1,'{}',0,0,'19bee712bcf736921026f1e6','[]');
INSERT INTO "recipes" VALUES('13aecb5530cc','d58a865d68a46b8f9a114af660e205534165b3deb9b7d9d0842354932851c624','cpu:avx512-2t-a92172cd',1,'[{"step": "vectorize", "loop": "i", "length": 16}, {"step": "unroll", "loop": "i", "factor": 2}]','{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 2, "threads": 1}',0.0018358732192864948,1,'{"unroll": 2, "threads": 1}',0,0,'1aeb96402140ee1c358d23b6','[0.0005410001904238015, 0.00622999868937768]');
CREATE TABLE targets (
	name TEXT NOT NULL, 
	description JSON NOT NULL, peaks JSON, 
	CONSTRAINT pk_targets PRIMARY KEY (name)
);
INSERT INTO "targets" VALUES('cpu:avx512-2t-a92172cd','{"architecture": {"name": "avx512", "machine": "x86_64", "vector_bytes": 64, "vector_registers": 32, "features": ["avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"]}, "model": "Intel(R) Xeon(R) Processor @ 2.60GHz 6 106", "threads": 2, "compiler": "gcc (Debian 12.2.0-14+deb12u1) 12.2.0", "l1_bytes": 49152, "l2_bytes": 1310720, "l3_bytes": 50331648, "gpu": null}','{"flops": {"float32": 92827548601.37181, "float64": 29666308713.541798}, "bandwidths": {"65536": 413886897339.8743, "524288": 293853810610.711, "4194304": 7669325016.812143, "33554432": 5795505190.41064, "268435456": 10191836009.189276}, "runs": 1}');
CREATE TABLE trials (
	job TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	parameters JSON NOT NULL, 
	recipe JSON NOT NULL, 
	ms DOUBLE, 
	message TEXT, 
	elapsed_s DOUBLE NOT NULL, region_ms JSON DEFAULT '[]' NOT NULL, is_disturbed BOOLEAN DEFAULT 0 NOT NULL, example_ms JSON DEFAULT '[]' NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (job, number), 
	CONSTRAINT fk_trials_job FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "trials" VALUES('ad1b4692fc6e',0,'ok','{"library_k": 0, "tile_i": 31, "tile_j": 37, "tile_k": 29, "rows_i": 4, "vectors_j": 5, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 1, "parallel": "j", "sharing": "static", "order_of_j_2": "i_2,j_2", "tile_i_2": 31, "tile_j_2": 37, "jam_of_j_2": 1, "vector_of_j_2": 8, "unroll_of_j_2": 1, "threads_of_j_2": 1}','[{"step": "tile", "loop": "i", "size": 4, "outer": "i_middle"}, {"step": "permute", "loops": ["i_middle", "k", "i", "j"]}, {"step": "vectorize", "loop": "j", "length": 8}, {"step": "unroll", "loop": "i"}, {"step": "unroll", "loop": "j"}, {"step": "accumulate", "loop": "k"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',0.0019260005501564592,NULL,4.3977141680006753,'[]',1,'[]');
INSERT INTO "trials" VALUES('ad1b4692fc6e',1,'ok','{"library_k": 1, "tile_i": 31, "tile_j": 37, "tile_k": 29, "rows_i": 4, "vectors_j": 5, "order": "j,k,i", "inner_order": "i,j", "stage_A": "none", "stage_B": "none", "layout_A": "panels", "layout_B": "panels", "vector": 8, "unroll_k": 1, "threads": 1, "parallel": "j", "sharing": "static", "order_of_j_2": "i_2,j_2", "tile_i_2": 31, "tile_j_2": 37, "jam_of_j_2": 1, "vector_of_j_2": 8, "unroll_of_j_2": 1, "threads_of_j_2": 1}','[{"step": "library", "loop": "i", "name": "openblas"}, {"step": "vectorize", "loop": "j_2", "length": 8}]',0.0023569991753902286,NULL,4.4898282479989575,'[0.0005740002961829305, 0.001586999132996425]',1,'[]');
INSERT INTO "trials" VALUES('13aecb5530cc',0,'ok','{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 1, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 16}]',16.750599288195335,NULL,5.4423145660002774,'[]',1,'[16.254465997917578, 17.261876000702614]');
INSERT INTO "trials" VALUES('13aecb5530cc',1,'ok','{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 2, "threads": 2}','[{"step": "parallel", "loop": "i", "threads": 2}, {"step": "vectorize", "loop": "i", "length": 16}, {"step": "unroll", "loop": "i", "factor": 2}]',0.46581030305883642,NULL,5.6474831800005632,'[]',1,'[31.265030997019494, 0.00693999754730612]');
INSERT INTO "trials" VALUES('13aecb5530cc',2,'ok','{"order": "i", "tile_i": 30000, "jam": 1, "vector": 16, "unroll": 2, "threads": 1}','[{"step": "vectorize", "loop": "i", "length": 16}, {"step": "unroll", "loop": "i", "factor": 2}]',0.0018583527611608578,NULL,5.7859517090000736,'[]',1,'[0.00055299824452959, 0.006245001713978127]');
CREATE INDEX ix_jobs_created ON jobs (created_at);
CREATE INDEX ix_jobs_queue ON jobs (state, created_at);
CREATE INDEX ix_recipes_lookup ON recipes (kernel, target);
CREATE INDEX ix_kernels_family ON kernels (family);
CREATE UNIQUE INDEX ix_jobs_idempotency ON jobs (idempotency_key);
CREATE INDEX ix_jobs_kernel ON jobs (kernel);
CREATE UNIQUE INDEX ix_jobs_site ON jobs (site, host) WHERE owner IS NOT NULL;
COMMIT;
