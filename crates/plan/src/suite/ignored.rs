//! The parts of an output that no comparison looks at, such as a time or a file's id.

use ripieno_core::{Json, Limits, Shape};

/// Each path is the keys and indexes below `output`, where `*` stands for any.
#[derive(Default)]
pub struct Ignored(Vec<Vec<String>>);

impl Ignored {
    /// Takes a path such as `output.items[*].id`.
    pub(super) fn add(&mut self, path: &str) -> Result<(), &'static str> {
        let dotted = path.trim().replace('[', ".").replace(']', "");
        let keys: Vec<String> =
            dotted.strip_prefix("output.").unwrap_or_default().split('.').map(String::from).collect();
        if keys.iter().any(String::is_empty) || keys.len() > Limits::MAX_DEPTH {
            return Err("write a path such as output.file or output.items[*].id");
        }
        self.0.push(keys);
        Ok(())
    }

    /// An ignored element of a list becomes null, so that the others keep their places.
    pub fn strip(&self, output: &Json) -> Json {
        self.0.iter().fold(output.clone(), |output, path| without(&output, path).unwrap_or_else(Json::null))
    }
}

/// `None` if the path ends at the value itself.
fn without(value: &Json, path: &[String]) -> Option<Json> {
    let (first, rest) = path.split_first()?;
    let inner =
        |key: &str, inner: &Json| if first == "*" || first == key { without(inner, rest) } else { Some(inner.clone()) };
    Some(match value.shape() {
        Shape::Map(fields) => {
            let kept =
                Vec::from_iter(fields.iter().filter_map(|(key, field)| Some((key.as_str(), inner(key, field)?))));
            Json::map(kept.iter().map(|(key, field)| (*key, field)))
        }
        Shape::List(items) => {
            Json::of(&Vec::from_iter(items.iter().enumerate().map(|(index, item)| inner(&index.to_string(), item))))
        }
        _ => value.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_path_names_is_left_out() {
        let mut ignored = Ignored::default();
        for path in ["output.文件", "output.items[*].id", "output.pair[0]", "output.n.deeper"] {
            ignored.add(path).unwrap();
        }
        let output = Json::parse(r#"{"文件":1,"items":[{"id":1,"a":2},3],"pair":[1,2],"n":1.50}"#.into()).unwrap();
        assert_eq!(ignored.strip(&output).text(), r#"{"items":[{"a":2},3],"pair":[null,2],"n":1.50}"#);
        assert!(["output", "file", "output..a", "output.a[]"].iter().all(|path| ignored.add(path).is_err()));
    }
}
