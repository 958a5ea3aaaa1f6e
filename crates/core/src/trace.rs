//! A place in a trace, as W3C Trace Context writes it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceParent {
    #[serde(with = "hex::serde")]
    pub trace: [u8; 16],
    #[serde(with = "hex::serde")]
    pub span: [u8; 8],
    pub sampled: bool,
}

impl FromStr for TraceParent {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        fn field<const N: usize>(text: Option<&str>) -> Result<[u8; N], ()> {
            let mut bytes = [0; N];
            hex::decode_to_slice(text.ok_or(())?, &mut bytes).map(|()| bytes).map_err(drop)
        }
        let mut fields = text.trim().split('-');
        let ([version], trace, span, [flags]) =
            (field(fields.next())?, field(fields.next())?, field(fields.next())?, field(fields.next())?);
        (version != 0xff && trace != [0; 16] && span != [0; 8])
            .then_some(Self { trace, span, sampled: flags & 1 == 1 })
            .ok_or(())
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-0{}", hex::encode(self.trace), hex::encode(self.span), u8::from(self.sampled))
    }
}
