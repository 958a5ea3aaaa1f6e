//! Verifying an export with no server, a line at a time, however the file was saved.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use ripieno_machine::log::{Checkpoint, Findings, Line, Selection, Verifier};

use crate::cli::exit::Stop;

/// Hands over each line that is not blank, with its number. The text is UTF-8, or UTF-16 with its byte order mark.
fn each_line(path: &Path, mut each: impl FnMut(usize, &str)) -> io::Result<()> {
    let mut source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut decoder, mut bytes) = (encoding_rs::UTF_8.new_decoder(), vec![0; 64 << 10]);
    // A byte gives at most three, in place of what cannot be decoded, and a few may be held over.
    let (mut text, mut line, mut number) = (String::with_capacity(4 * bytes.len()), String::new(), 1);
    loop {
        let size = source.read(&mut bytes)?;
        text.clear();
        _ = decoder.decode_to_string(&bytes[..size], &mut text, size == 0);
        text.extend((size == 0).then_some('\n'));
        for piece in text.split_inclusive(['\n', '\r']) {
            line.push_str(piece);
            if piece.ends_with(['\n', '\r']) {
                Some(line.trim()).filter(|line| !line.is_empty()).into_iter().for_each(|line| each(number, line));
                number += usize::from(piece.ends_with('\n'));
                line.clear();
            }
        }
        if size == 0 {
            return Ok(());
        }
    }
}

/// With the filter that the export says it has.
pub fn verify(path: &Path, checkpoint: Option<&Checkpoint>) -> Result<(Findings, Selection), Stop> {
    let mut begun = None;
    let read = each_line(path, |number, text| {
        let line = Line::read(text);
        let (verifier, _) = begun.get_or_insert_with(|| {
            let selection = line.as_ref().ok().and_then(|line| line.filter.clone()).unwrap_or_default();
            (Verifier::new(selection.clone(), checkpoint), selection)
        });
        match line {
            Ok(line) => verifier.check(&line),
            Err(error) => {
                let why = error.to_string().replace(" at line 1 column ", " at column ");
                verifier.report(None, 0, format!("line {number} is not an event of an export: {why}"))
            }
        }
    });
    read.map_err(|error| Stop::Usage(format!("cannot read {}: {error}", path.display())))?;
    let (verifier, selection) =
        begun.ok_or_else(|| Stop::Failed(format!("{} has no events to verify", path.display())))?;
    Ok((verifier.finish(None), selection))
}
