//! A prompt agent's examples, as messages. Pure.

use ripieno_core::{Json, object};
use ripieno_plan::Example;

use super::{readable::readable, shape::Shape};

/// `shape` is that of the answer, if it is to be JSON.
pub fn messages(examples: &[Example], shape: Option<&Shape>) -> Vec<Json> {
    let exchange = |Example { input, output }: &Example| {
        let answer = shape.map_or_else(|| output.clone(), |shape| shape.wrap(output));
        [
            object! {"role": "user", "content": readable(input)},
            object! {"role": "assistant", "content": readable(&answer)},
        ]
    };
    examples.iter().flat_map(exchange).collect()
}
