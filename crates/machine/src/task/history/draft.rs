//! JSON that refers to payloads, so that its size is known before any of them is read.

use ripieno_core::{Error, Json, Limits, Payload};

pub enum Draft<'a> {
    Ready(Json),
    Stored(&'a Payload),
    List(Vec<Draft<'a>>),
    Object(Vec<(String, Draft<'a>)>),
}

enum Piece<'d> {
    Text(&'d str),
    Stored(&'d Payload),
}

impl<'a> Draft<'a> {
    pub fn of(value: &(impl serde::Serialize + ?Sized)) -> Self {
        Self::Ready(Json::of(value))
    }

    /// An object of those entries that have a value, which may be null.
    pub fn present(entries: impl IntoIterator<Item = (&'static str, Option<Self>)>) -> Self {
        Self::Object(entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }

    /// Keys are the server's own, and need no escapes.
    fn each_piece<'d>(&'d self, visit: &mut dyn FnMut(Piece<'d>)) {
        let comma = |index| if index > 0 { "," } else { "" };
        match self {
            Self::Ready(json) => visit(Piece::Text(json.text())),
            Self::Stored(payload) => visit(Piece::Stored(payload)),
            Self::List(items) => {
                visit(Piece::Text("["));
                for (index, item) in items.iter().enumerate() {
                    visit(Piece::Text(comma(index)));
                    item.each_piece(visit);
                }
                visit(Piece::Text("]"));
            }
            Self::Object(entries) => {
                visit(Piece::Text("{"));
                for (index, (key, value)) in entries.iter().enumerate() {
                    [comma(index), "\"", key, "\":"].into_iter().for_each(|text| visit(Piece::Text(text)));
                    value.each_piece(visit);
                }
                visit(Piece::Text("}"));
            }
        }
    }

    /// `what` names it in a refusal.
    pub fn build(&self, what: &str, limits: &Limits) -> Result<Json, Error> {
        let (mut size, mut payloads) = (0, Vec::new());
        self.each_piece(&mut |piece| match piece {
            Piece::Text(text) => size += text.len(),
            Piece::Stored(payload) => {
                size += payload.size;
                payloads.push(payload);
            }
        });
        if size > limits.value_bytes {
            return Err(Limits::exceeded(format_args!("{what} is {size} bytes"), "value_bytes", limits.value_bytes));
        }
        let (mut whole, mut contents) = (String::with_capacity(size), Payload::each(payloads));
        self.each_piece(&mut |piece| match piece {
            Piece::Text(text) => whole.push_str(text),
            Piece::Stored(_) => whole.push_str(contents.next().unwrap_or_else(Json::null).text()),
        });
        Ok(Json::trusted(whole))
    }
}
