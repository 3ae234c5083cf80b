CREATE TABLE chats (id TEXT PRIMARY KEY, title TEXT NOT NULL, updated REAL NOT NULL, details TEXT NOT NULL);
CREATE TABLE turns (
    place INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, chat TEXT NOT NULL,
    role TEXT NOT NULL, text TEXT NOT NULL, details TEXT NOT NULL
);
CREATE INDEX turns_by_chat ON turns (chat);
INSERT INTO chats VALUES ('c', 'Colours', 1700000000.5, '{"left_out": 0, "draft": "", "draft_images": [], "options": {}, "model": null, "pinned": true, "shown": "a2"}');
INSERT INTO turns VALUES (1, 'q1', 'c', 'user', 'A colour?', '{"version": 1, "edited": false, "follows": ""}');
INSERT INTO turns VALUES (2, 'q2', 'c', 'user', 'A warm one', '{"version": 1, "edited": false, "follows": "q1"}');
INSERT INTO turns VALUES (3, 'a1', 'c', 'assistant', 'Red', '{"version": 1, "edited": false, "follows": "q2"}');
INSERT INTO turns VALUES (4, 'a2', 'c', 'assistant', 'Orange', '{"version": 2, "edited": true, "follows": "q2"}');
PRAGMA user_version = 4;
