//! How an event's body is stored. Its first byte tells the forms apart.
//!
//! - A zstd frame that was made with [`DICTIONARY`].
//! - For a large one, [`COMPRESSED`] and then a frame without it.
//! - The JSON text, as every event of format 1 is.

use std::cell::RefCell;

use bytes::Bytes;
use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::{CParameter, MAGICNUMBER},
};

use super::{COMPRESSED, ZSTD_LEVEL, compress};

/// The field names and fixed words of the common events, with zstd's tables for the rest. An event is too short to
/// compress without it. It is part of the format, so it can never change.
const DICTIONARY: &[u8] = include_bytes!("events.zdict");
const SOUND: &str = "the dictionary is built in";

/// Only an event that lists very many sources is larger.
const MAX_SHORT_BYTES: usize = 4 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = {
        let mut compressor = Compressor::with_dictionary(ZSTD_LEVEL, DICTIONARY).expect(SOUND);
        compressor.set_parameter(CParameter::DictIdFlag(false)).expect(SOUND);
        RefCell::new(compressor)
    };
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = Decompressor::with_dictionary(DICTIONARY).expect(SOUND).into();
}

pub fn encode(body: &[u8]) -> Vec<u8> {
    if body.len() > MAX_SHORT_BYTES {
        return [&[COMPRESSED], &compress(body)[..]].concat();
    }
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(body)).expect("zstd takes any bytes")
}

/// One that is damaged is left as it is, for an audit to name.
pub fn decode(stored: Bytes) -> Bytes {
    let body = match &stored[..] {
        [COMPRESSED, frame @ ..] => zstd::decode_all(frame).ok(),
        frame if frame.starts_with(&MAGICNUMBER.to_le_bytes()) => {
            DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, MAX_SHORT_BYTES)).ok()
        }
        _ => None,
    };
    body.map_or(stored, |body| body.into_boxed_slice().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ripieno_core::Digest;

    use super::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn any_body_comes_back(body in prop::collection::vec(any::<u8>(), 0..2 * MAX_SHORT_BYTES)) {
            prop_assert_eq!(decode(encode(&body).into()), body);
        }

        #[test]
        fn a_frame_that_is_cut_short_is_left_as_it_is(body in "[ -~]{1,300}", lost in 1..9usize) {
            let mut frame = encode(body.as_bytes());
            frame.truncate(frame.len() - lost);
            prop_assert_eq!(decode(frame.clone().into()), frame);
        }
    }

    #[test]
    fn the_dictionary_is_the_one_that_stores_were_written_with() {
        assert_eq!(
            Digest::of(&[DICTIONARY]).to_string(),
            "9d91a73e33e2af1e1ce2a41681df530387dffa571d18e256b21d6da273e8c3a9"
        );
    }
}
