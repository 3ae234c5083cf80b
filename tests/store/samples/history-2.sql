BEGIN TRANSACTION;
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, setup INTEGER NOT NULL, time REAL NOT NULL, client TEXT NOT NULL, outcome TEXT NOT NULL,
    alone INTEGER NOT NULL, engine_timed INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, answer_tokens INTEGER NOT NULL, accepted_tokens INTEGER NOT NULL,
    prefill_tps REAL, decode_tps REAL, first_token_seconds REAL, free_vram INTEGER, busy_program TEXT, programs TEXT
, requests INTEGER NOT NULL DEFAULT 1);
INSERT INTO "requests" VALUES(1,1,1700000000.5,'curl','answered',1,0,500,0,0,0,900.0,NULL,NULL,NULL,NULL,NULL,25);
CREATE TABLE setups (id INTEGER PRIMARY KEY, model TEXT NOT NULL, details TEXT UNIQUE NOT NULL, is_chat INTEGER NOT NULL DEFAULT 1);
INSERT INTO "setups" VALUES(1,'5138022400:vectors.gguf','{"model": "Vectors", "quant": "Q4_K_M", "file": "vectors.gguf", "file_size": 5138022400, "engine": "build 9222", "engine_id": "first", "settings": {"ctx_size": 8192, "n_gpu_layers": 33}, "role": "embedding", "vram": 0, "ram": 314572800}',0);
CREATE INDEX requests_by_setup ON requests (setup, time);
COMMIT;
PRAGMA user_version = 2;
