-- The full-text index of format 2 on PostgreSQL.

-- Every search reads the whole list of pending entries, so it is kept short.
CREATE INDEX passage_index ON passages USING gin (array_to_tsvector(string_to_array(rtrim(terms), ' ')))
    WITH (gin_pending_list_limit = 256);

-- Terms are hashes, which do not compress.
ALTER TABLE passages ALTER COLUMN terms SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- GIN needs bitmap scans, which the server's sessions switch off.
CREATE FUNCTION find_passages(query TEXT, most BIGINT) RETURNS TABLE (id BIGINT, terms TEXT, counts BYTEA)
    LANGUAGE sql STABLE SET enable_bitmapscan = on
    AS 'SELECT id, terms, counts FROM passages WHERE array_to_tsvector(string_to_array(rtrim(terms), '' '')) @@ query::tsquery LIMIT most';
