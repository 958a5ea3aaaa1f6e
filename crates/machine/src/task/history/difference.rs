//! Where two pieces of JSON differ.

use ripieno_core::Json;

const MAX_DIFFERENCES: usize = 1000;

type Difference = (String, Option<Json>, Option<Json>);

/// Each with its JSON Pointer, and what each side has there. Spacing and the order of keys make none.
pub fn differences(old: &Json, new: &Json) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(String::new(), Some(old.clone()), Some(new.clone()), &mut found);
    found
}

/// `None` once no more differences are wanted.
fn compare(path: String, old: Option<Json>, new: Option<Json>, found: &mut Vec<Difference>) -> Option<()> {
    let is_readable = |json: &Json| json.is_object() && json.count().is_some();
    match (&old, &new) {
        _ if old == new => {}
        (Some(old), Some(new)) if is_readable(old) && is_readable(new) => {
            for (key, _) in old.fields().chain(new.fields().filter(|(key, _)| old.field(key).is_none())) {
                let pointer = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
                compare(pointer, old.field(&key), new.field(&key), found)?;
            }
        }
        (Some(old), Some(new)) if old.is_list() && new.is_list() => {
            let (mut olds, mut news) = (old.elements(), new.elements());
            for place in 0..old.count().max(new.count()).unwrap_or(0) {
                compare(format!("{path}/{place}"), olds.next(), news.next(), found)?;
            }
        }
        (Some(old), Some(new)) if old.as_str().is_some() && old.as_str() == new.as_str() => {}
        _ => found.push((path, old, new)),
    }
    (found.len() < MAX_DIFFERENCES).then_some(())
}
