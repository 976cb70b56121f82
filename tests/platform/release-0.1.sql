-- A platform's database as release 0.1 wrote it. Never change this file.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num));
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE credentials (id TEXT NOT NULL, kind TEXT NOT NULL, digest TEXT NOT NULL, name TEXT NOT NULL, expires_at DATETIME, user_id TEXT, created_at DATETIME NOT NULL, CONSTRAINT pk_credentials PRIMARY KEY (id), CONSTRAINT fk_credentials_user_id FOREIGN KEY(user_id) REFERENCES users (id), CONSTRAINT uq_credentials_digest UNIQUE (digest));
INSERT INTO "credentials" VALUES('efac5ff42f70','session','114b16c0e3a6d3f4d597f45cb1e7b42e3189f5318f94fb6fc8eddd4a83ba73dd','','2027-01-16 15:46:58.376138','b3fb65d9dc8e','2027-01-02 15:46:58.376617');
INSERT INTO "credentials" VALUES('10a450c4f21d','token','d6db6714ced64e150ec21e6daf888e7bad14facf6842ba1acaef8b619147955d','client',NULL,'b3fb65d9dc8e','2027-01-02 15:46:58.878781');
INSERT INTO "credentials" VALUES('1a9c8ec290c3','session','df4d8d98fb38b927f18a923966ae9c6fdfc655b39c31ea617641aa6f3c5c5c45','','2027-01-16 15:46:59.370791','69e063f4b3bb','2027-01-02 15:46:59.371198');
INSERT INTO "credentials" VALUES('a212e7a33717','token','9cc85fe8ccfbdd68141145df01bd8961931237bb463ca42380676c455e8a122f','client',NULL,'69e063f4b3bb','2027-01-02 15:46:59.951749');
CREATE TABLE datasets (id TEXT NOT NULL, filename TEXT NOT NULL, status TEXT NOT NULL, bytes BIGINT NOT NULL, sha256 TEXT NOT NULL, error TEXT, kind TEXT, rows BIGINT, columns JSON NOT NULL, tasks JSON NOT NULL, preview JSON NOT NULL, name TEXT NOT NULL, owner_id TEXT NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_datasets PRIMARY KEY (id), CONSTRAINT fk_datasets_owner_id FOREIGN KEY(owner_id) REFERENCES users (id));
INSERT INTO "datasets" VALUES('f1fc110c08be','tickets.csv','ready',85,'e53f65f5852cedb80370244184a86a0337e8085188e06c3664155da948d17d4a',NULL,'table',4,'["text", "label"]','{"text-classification": {"text_column": "text", "label_column": "label"}, "causal-lm": {"text_column": "text"}}','{"rows": [["I was charged twice", "billing"], ["It crashes", "bug"], ["Refund me", "billing"], ["It hangs", "bug"]], "values": {"label": {"billing": 2, "bug": 2}}}','tickets.csv','69e063f4b3bb','2027-01-02 15:47:00.008803');
CREATE TABLE deployments (id TEXT NOT NULL, version_id TEXT NOT NULL, key_digest TEXT NOT NULL, replicas BIGINT NOT NULL, cpus BIGINT NOT NULL, gpus DOUBLE NOT NULL, name TEXT NOT NULL, owner_id TEXT NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_deployments PRIMARY KEY (id), CONSTRAINT fk_deployments_owner_id FOREIGN KEY(owner_id) REFERENCES users (id), CONSTRAINT fk_deployments_version_id FOREIGN KEY(version_id) REFERENCES versions (id));
INSERT INTO "deployments" VALUES('2cb4f9b0d7ff','bb910fbc5204','64b90d579a7dc3d971586dc296c80f3b24b52194beaa04a1e6af7f44cfb87941',0,1,0.0,'tickets','69e063f4b3bb','2027-01-02 15:47:16.379521');
CREATE TABLE jobs (id TEXT NOT NULL, kind TEXT NOT NULL, task TEXT, request JSON NOT NULL, inputs JSON NOT NULL, dataset_id TEXT, version_id TEXT, sweep_id TEXT, cpus BIGINT NOT NULL, gpus BIGINT NOT NULL, ranks BIGINT NOT NULL, status TEXT NOT NULL, stop_as TEXT, spared BOOLEAN NOT NULL, attempts BIGINT NOT NULL, workers_lost BIGINT NOT NULL, checkpoint TEXT, step BIGINT NOT NULL, total_steps BIGINT, log_size BIGINT NOT NULL, started_at DATETIME, finished_at DATETIME, error TEXT, metrics JSON NOT NULL, result JSON, output_version TEXT, files JSON NOT NULL, bytes BIGINT NOT NULL, name TEXT NOT NULL, owner_id TEXT NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_jobs PRIMARY KEY (id), CONSTRAINT fk_jobs_owner_id FOREIGN KEY(owner_id) REFERENCES users (id), CONSTRAINT fk_jobs_sweep_id FOREIGN KEY(sweep_id) REFERENCES sweeps (id));
INSERT INTO "jobs" VALUES('1533293a4a56','finetune','text-classification','{"model_name": "tickets", "dataset": "f1fc110c08be", "eval_dataset": "f1fc110c08be", "options": {"max_steps": 2, "lr": 0.0001, "keep_best": true}, "kind": "finetune", "task": "text-classification", "base": "sentence-transformers/all-MiniLM-L6-v2"}','{"dataset": {"id": "f1fc110c08be", "name": "tickets.csv", "sha256": "e53f65f5852cedb80370244184a86a0337e8085188e06c3664155da948d17d4a"}, "eval_dataset": {"id": "f1fc110c08be", "name": "tickets.csv", "sha256": "e53f65f5852cedb80370244184a86a0337e8085188e06c3664155da948d17d4a"}}','f1fc110c08be',NULL,'a7f686209f76',2,0,1,'succeeded',NULL,0,1,0,NULL,2,2,685,'2027-01-02 15:47:08.074107','2027-01-02 15:47:16.112860',NULL,'{"accuracy": 1.0, "f1": 1.0, "loss": 0.6658948063850403}','{"accuracy": 1.0, "f1": 1.0, "loss": 0.6658948063850403, "rows": 4, "train": {"evaluations": [{"step": 1, "accuracy": 1.0, "f1": 1.0, "loss": 0.6658948063850403, "rows": 4}, {"step": 2, "accuracy": 1.0, "f1": 1.0, "loss": 0.649375855922699, "rows": 4}], "best_step": 1, "steps": 2, "skipped_steps": 0, "loss": 0.6796671152114868, "seconds": 1.1146901820029598, "rows_per_s": 7.17688208720471}}','bb910fbc5204','[]',0,'tickets: lr 0.0001','69e063f4b3bb','2027-01-02 15:47:03.789419');
CREATE TABLE log_pieces (job_id TEXT NOT NULL, start BIGINT NOT NULL, text TEXT NOT NULL, CONSTRAINT pk_log_pieces PRIMARY KEY (job_id, start), CONSTRAINT fk_log_pieces_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE);
INSERT INTO "log_pieces" VALUES('1533293a4a56',0,'train    4 rows, text in ''text'', 2 labels in ''label'', 5 tokens a row (at most 6)
eval     4 rows, text in ''text'', 2 labels in ''label'', 5 tokens a row (at most 6)
');
INSERT INTO "log_pieces" VALUES('1533293a4a56',162,'model    sentence-transformers/all-MiniLM-L6-v2, 22.7M parameters (new: classifier)
device   cpu (avx2, 2 threads), fp32
');
INSERT INTO "log_pieces" VALUES('1533293a4a56',283,'step     1/2  epoch 1.0  loss 0.6926  5.27 rows/s  0:01 left
eval     step 1: accuracy 1.0000, f1 1.0000, loss 0.6659
');
INSERT INTO "log_pieces" VALUES('1533293a4a56',401,'step     2/2  epoch 2.0  loss 0.6797  7.18 rows/s  0:00 left
eval     step 2: accuracy 1.0000, f1 1.0000, loss 0.6494
');
INSERT INTO "log_pieces" VALUES('1533293a4a56',519,'best     the weights of step 1 are kept
');
INSERT INTO "log_pieces" VALUES('1533293a4a56',559,'trained  2 steps in 0:01 at 7.18 rows/s, to a loss of 0.6797
scores   accuracy 1.0000, f1 1.0000, loss 0.6659
saved    output
');
CREATE TABLE models (id TEXT NOT NULL, last_number BIGINT NOT NULL, name TEXT NOT NULL, owner_id TEXT NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_models PRIMARY KEY (id), CONSTRAINT fk_models_owner_id FOREIGN KEY(owner_id) REFERENCES users (id), CONSTRAINT uq_models_owner_id_name UNIQUE (owner_id, name));
INSERT INTO "models" VALUES('bd413d2ba1ff',1,'tickets','69e063f4b3bb','2027-01-02 15:47:16.114037');
CREATE TABLE points (job_id TEXT NOT NULL, curve TEXT NOT NULL, step BIGINT NOT NULL, value DOUBLE NOT NULL, CONSTRAINT pk_points PRIMARY KEY (job_id, curve, step), CONSTRAINT fk_points_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE);
INSERT INTO "points" VALUES('1533293a4a56','loss',1,6.92616403102874755859e-01);
INSERT INTO "points" VALUES('1533293a4a56','eval/accuracy',1,1.0);
INSERT INTO "points" VALUES('1533293a4a56','eval/f1',1,1.0);
INSERT INTO "points" VALUES('1533293a4a56','eval/loss',1,6.65894806385040283203e-01);
INSERT INTO "points" VALUES('1533293a4a56','loss',2,6.66717827320098876953e-01);
INSERT INTO "points" VALUES('1533293a4a56','eval/accuracy',2,1.0);
INSERT INTO "points" VALUES('1533293a4a56','eval/f1',2,1.0);
INSERT INTO "points" VALUES('1533293a4a56','eval/loss',2,0.649375855922699);
CREATE TABLE shares (user_id TEXT NOT NULL, item_id TEXT NOT NULL, CONSTRAINT pk_shares PRIMARY KEY (user_id, item_id), CONSTRAINT fk_shares_user_id FOREIGN KEY(user_id) REFERENCES users (id));
INSERT INTO "shares" VALUES('b3fb65d9dc8e','bd413d2ba1ff');
CREATE TABLE sweeps (id TEXT NOT NULL, space JSON NOT NULL, early_stopping BOOLEAN NOT NULL, metric TEXT, name TEXT NOT NULL, owner_id TEXT NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_sweeps PRIMARY KEY (id), CONSTRAINT fk_sweeps_owner_id FOREIGN KEY(owner_id) REFERENCES users (id));
INSERT INTO "sweeps" VALUES('a7f686209f76','{"lr": [0.0001]}',1,'accuracy','tickets','69e063f4b3bb','2027-01-02 15:47:03.759965');
CREATE TABLE users (id TEXT NOT NULL, name TEXT NOT NULL, password_hash TEXT, is_admin BOOLEAN NOT NULL, may_run_scripts BOOLEAN NOT NULL, disabled BOOLEAN NOT NULL, quota JSON NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_users PRIMARY KEY (id), CONSTRAINT uq_users_name UNIQUE (name));
INSERT INTO "users" VALUES('b3fb65d9dc8e','admin','$argon2id$v=19$m=65536,t=3,p=4$xFyhe78Ecsko1AIEX43kNg$Whsh2+rCPGPHVPid7sloEumzUzw4nnVT8S5pIwsQZrk',1,0,0,'{}','2027-01-02 15:46:58.369986');
INSERT INTO "users" VALUES('69e063f4b3bb','ada','$argon2id$v=19$m=65536,t=3,p=4$t+gvxeqziI5RNO4/KTMCHw$tqJ9NYlH7qP8XZGW3bSATZR4wfe/AI1J0w3H5EHyOdI',0,0,0,'{}','2027-01-02 15:46:58.917003');
CREATE TABLE versions (id TEXT NOT NULL, model_id TEXT NOT NULL, number BIGINT NOT NULL, "key" TEXT NOT NULL, bytes BIGINT NOT NULL, task TEXT NOT NULL, columns JSON NOT NULL, labels JSON NOT NULL, metrics JSON NOT NULL, lineage JSON NOT NULL, created_at DATETIME NOT NULL, CONSTRAINT pk_versions PRIMARY KEY (id), CONSTRAINT fk_versions_model_id FOREIGN KEY(model_id) REFERENCES models (id));
INSERT INTO "versions" VALUES('bb910fbc5204','bd413d2ba1ff',1,'outputs/1533293a4a56-1',91336071,'text-classification','{"text": "text", "label": "label"}','["billing", "bug"]','{"accuracy": 1.0, "f1": 1.0, "loss": 0.6658948063850403}','[{"version": {"id": "bb910fbc5204", "name": "tickets v1"}, "kind": "finetune", "job": {"id": "1533293a4a56", "name": "tickets: lr 0.0001"}, "base": "sentence-transformers/all-MiniLM-L6-v2", "inputs": {"dataset": {"id": "f1fc110c08be", "name": "tickets.csv", "sha256": "e53f65f5852cedb80370244184a86a0337e8085188e06c3664155da948d17d4a"}, "eval_dataset": {"id": "f1fc110c08be", "name": "tickets.csv", "sha256": "e53f65f5852cedb80370244184a86a0337e8085188e06c3664155da948d17d4a"}}, "options": {"max_steps": 2, "lr": 0.0001, "keep_best": true}}]','2027-01-02 15:47:16.124581');
CREATE INDEX ix_users_created_at ON users (created_at);
CREATE INDEX ix_credentials_created_at ON credentials (created_at);
CREATE INDEX ix_credentials_user_id ON credentials (user_id);
CREATE INDEX ix_datasets_created_at ON datasets (created_at);
CREATE INDEX ix_datasets_owner_id ON datasets (owner_id);
CREATE INDEX ix_datasets_status ON datasets (status);
CREATE INDEX ix_models_created_at ON models (created_at);
CREATE INDEX ix_models_owner_id ON models (owner_id);
CREATE INDEX ix_shares_item_id ON shares (item_id);
CREATE INDEX ix_sweeps_created_at ON sweeps (created_at);
CREATE INDEX ix_sweeps_owner_id ON sweeps (owner_id);
CREATE INDEX ix_jobs_created_at ON jobs (created_at);
CREATE INDEX ix_jobs_dataset_id ON jobs (dataset_id);
CREATE INDEX ix_jobs_owner_id ON jobs (owner_id);
CREATE INDEX ix_jobs_status_owner_id_created_at ON jobs (status, owner_id, created_at);
CREATE INDEX ix_jobs_sweep_id ON jobs (sweep_id);
CREATE INDEX ix_jobs_version_id ON jobs (version_id);
CREATE INDEX ix_versions_created_at ON versions (created_at);
CREATE INDEX ix_versions_model_id ON versions (model_id);
CREATE INDEX ix_deployments_created_at ON deployments (created_at);
CREATE INDEX ix_deployments_owner_id ON deployments (owner_id);
CREATE INDEX ix_deployments_version_id ON deployments (version_id);
COMMIT;
