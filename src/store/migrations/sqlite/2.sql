-- The full-text index of format 2 on SQLite. `index/write.rs` adds rows to it, many in a statement.

CREATE VIRTUAL TABLE passage_index USING fts5 (terms, content = passages, content_rowid = id, tokenize = ascii, detail = none, columnsize = 0);

-- Otherwise a deleted passage's terms would stay in the file until their segment is merged.
INSERT INTO passage_index (passage_index, rank) VALUES ('secure-delete', 1);

CREATE TRIGGER passage_deleted AFTER DELETE ON passages BEGIN
    INSERT INTO passage_index (passage_index, rowid, terms) VALUES ('delete', old.id, old.terms);
END;
