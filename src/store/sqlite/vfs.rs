//! SQLite's own VFS, except that the unused middle of each B-tree page reaches the database file as zeros.
//!
//! `secure_delete` overwrites a row where it is. But when SQLite moves rows between pages, it can leave their old bytes
//! between a page's cell pointers and its cells, and they outlive the row's deletion there.
//! <https://sqlite.org/fileformat2.html> describes the pages.

use std::{
    ffi::{CStr, c_int, c_void},
    ops::Range,
    ptr, slice,
    sync::OnceLock,
};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_filename, sqlite3_io_methods, sqlite3_vfs};

const NAME: &CStr = c"ripieno";
const HEADER_BYTES: usize = 100;

/// The methods of an open database file: SQLite's, with one replaced.
struct Methods {
    replaced: sqlite3_io_methods,
    original: &'static sqlite3_io_methods,
}

static METHODS: OnceLock<Methods> = OnceLock::new();

/// Registers it if need be, and returns its name.
pub fn name() -> &'static CStr {
    static REGISTERED: OnceLock<()> = OnceLock::new();
    // SAFETY: SQLite has a default VFS on every system that it is built for. The copy is never freed.
    REGISTERED.get_or_init(|| unsafe {
        let vfs = sqlite3_vfs { zName: NAME.as_ptr(), xOpen: Some(open), ..*ffi::sqlite3_vfs_find(ptr::null()) };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
    });
    NAME
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    path: sqlite3_filename,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are passed on as they came. The default VFS keeps its tables of methods in statics.
    unsafe {
        let default = ffi::sqlite3_vfs_find(ptr::null());
        let Some(open) = (*default).xOpen else { return ffi::SQLITE_CANTOPEN };
        let code = open(default, path, file, flags, out_flags);
        if code == ffi::SQLITE_OK && flags & ffi::SQLITE_OPEN_MAIN_DB != 0 {
            let original = &*(*file).pMethods;
            let replaced = sqlite3_io_methods { xWrite: Some(write), ..*original };
            let methods = METHODS.get_or_init(|| Methods { replaced, original });
            if ptr::eq(methods.original, original) {
                (*file).pMethods = &methods.replaced;
            }
        }
        code
    }
}

unsafe extern "C" fn write(file: *mut sqlite3_file, data: *const c_void, size: c_int, offset: i64) -> c_int {
    let Some(&sqlite3_io_methods { xRead: Some(read), xWrite: Some(write), xFileSize: Some(file_size), .. }) =
        METHODS.get().map(|methods| methods.original)
    else {
        return ffi::SQLITE_IOERR_WRITE;
    };
    // SAFETY: SQLite gives `size` readable bytes, and `file` was opened with these methods.
    unsafe {
        let page = slice::from_raw_parts(data.cast::<u8>(), size as usize);
        let (mut header, mut file_bytes) = ([0; HEADER_BYTES], 0);
        if let Some(gap) = gap(page).filter(|gap| page[gap.clone()].iter().fold(0, |any, byte| any | byte) != 0)
            && read(file, header.as_mut_ptr().cast(), HEADER_BYTES as c_int, 0) == ffi::SQLITE_OK
            && file_size(file, &mut file_bytes) == ffi::SQLITE_OK
            && is_tree_page(page, &header, file_bytes.max(offset))
        {
            let mut cleared = page.to_vec();
            cleared[gap].fill(0);
            return write(file, cleared.as_ptr().cast(), size, offset);
        }
        write(file, data, size, offset)
    }
}

/// Its unused middle, if it is a B-tree page. The first page has only the schema, and is left alone.
fn gap(page: &[u8]) -> Option<Range<usize>> {
    let &[kind, _, _, cells_high, cells_low, start_high, start_low] = page.first_chunk()?;
    let header = match kind {
        2 | 5 => 12,
        10 | 13 => 8,
        _ => return None,
    };
    let cells = usize::from(u16::from_be_bytes([cells_high, cells_low]));
    let gap = header + 2 * cells..usize::from(u16::from_be_bytes([start_high, start_low]));
    page.get(gap.clone()).map(|_| gap)
}

/// Overflow and free-list pages begin with a page's number, whose first byte passes for a kind only in a huge file.
/// The pointer maps of `auto_vacuum` could pass for one in any file.
fn is_tree_page(page: &[u8], header: &[u8; HEADER_BYTES], file_bytes: i64) -> bool {
    let is_whole_page = usize::from(u16::from_be_bytes([header[16], header[17]])) == page.len();
    let has_pointer_maps = header[52..56] != [0; 4];
    // With a wide margin for the pages that are only in the write-ahead log so far.
    let most_pages = file_bytes / page.len() as i64 + (1 << 24);
    is_whole_page && !has_pointer_maps && most_pages < i64::from(page[0]) << 24
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use rusqlite::{Connection, OpenFlags};

    use super::*;

    /// How many of ten deletions left text in the file. Some rows overflow, and the rest of theirs looks like a tree page.
    fn leaks(seed: u64, is_cleared: bool) -> usize {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let path = folder.path().join("db");
        let db = if is_cleared {
            Connection::open_with_flags_and_vfs(&path, OpenFlags::default(), name())
        } else {
            Connection::open(&path)
        };
        let db = db.unwrap();
        let setup = "PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; \
                     CREATE TABLE t (owner, body); BEGIN";
        db.execute_batch(setup).unwrap();
        let large = [13, 0, 0, 0, 1, 15].repeat(3000);
        for row in 0..600 {
            let owner = rng.random_range(0..20);
            let text = format!("<{owner}>").repeat(rng.random_range(5..200)).into_bytes();
            let values = if row % 100 == 0 { (99, &large) } else { (owner, &text) };
            db.execute("INSERT INTO t VALUES (?, ?)", values).unwrap();
        }
        db.execute_batch("COMMIT").unwrap();
        let is_left = |owner: &i32| {
            let erase = format!("DELETE FROM t WHERE owner = {owner}; PRAGMA shrink_memory");
            db.execute_batch(&erase).unwrap();
            db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).unwrap();
            let text = format!("<{owner}>");
            std::fs::read(&path).unwrap().windows(text.len()).any(|window| window == text.as_bytes())
        };
        let leaks = (0..10).filter(is_left).count();
        assert_eq!(db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
        let whole = db.query_row("SELECT count(*) FROM t WHERE body = ?", [&large], |row| row.get::<_, i64>(0));
        assert_eq!(whole.unwrap(), 6);
        leaks
    }

    #[test]
    fn deleted_text_that_secure_delete_leaves_behind_is_cleared() {
        let leaking: Vec<u64> = (0..40).filter(|&seed| leaks(seed, false) > 0).take(3).collect();
        assert!(!leaking.is_empty(), "SQLite now clears its pages itself, so this VFS can go");
        assert!(leaking.into_iter().all(|seed| leaks(seed, true) == 0));
    }

    #[test]
    fn a_page_that_might_be_of_another_kind_is_left_alone() {
        let (mut header, mut page) = ([0; HEADER_BYTES], [0; 4096]);
        (header[16], page[0]) = (16, 2);
        assert!(is_tree_page(&page, &header, 60 << 30));
        assert!(!is_tree_page(&page, &header, 70 << 30));
        assert!(!is_tree_page(&page[..2048], &header, 0));
        header[55] = 3;
        assert!(!is_tree_page(&page, &header, 0));
    }
}
