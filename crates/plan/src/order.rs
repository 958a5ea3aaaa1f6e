//! The order of a group's steps.

/// Finds cycles in a graph given as each node's needs. Each starts at its first node, and no node is in two.
pub fn cycles(needs: &[&[u32]]) -> Vec<Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        New,
        OnPath(usize),
        Done,
    }
    let mut marks = vec![Mark::New; needs.len()];
    let mut found = Vec::new();
    for start in 0..needs.len() {
        if marks[start] != Mark::New {
            continue;
        }
        marks[start] = Mark::OnPath(0);
        // A loop, not recursion: a chain may be as long as the plan.
        let mut path = vec![(start, needs[start].iter())];
        while let Some((node, rest)) = path.last_mut() {
            let Some(&next) = rest.next() else {
                marks[*node] = Mark::Done;
                path.pop();
                continue;
            };
            match marks[next as usize] {
                Mark::New => {
                    marks[next as usize] = Mark::OnPath(path.len());
                    path.push((next as usize, needs[next as usize].iter()));
                }
                Mark::OnPath(place) => {
                    let cycle: Vec<usize> = path.drain(place..).map(|(node, _)| node).collect();
                    cycle.iter().for_each(|&node| marks[node] = Mark::Done);
                    found.push(cycle);
                }
                Mark::Done => {}
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn a_cycle_is_found_exactly_when_no_order_exists(needs in prop::collection::vec(prop::collection::vec(0..8u32, 0..2), 8)) {
            let mut ordered = [false; 8];
            for _ in 0..8 {
                for (node, needs) in needs.iter().enumerate() {
                    ordered[node] = needs.iter().all(|&need| ordered[need as usize]);
                }
            }
            let cycles = super::cycles(&needs.iter().map(Vec::as_slice).collect::<Vec<_>>());
            prop_assert_eq!(cycles.is_empty(), ordered == [true; 8]);
            for cycle in cycles {
                for (place, &node) in cycle.iter().enumerate() {
                    prop_assert!(needs[node].contains(&(cycle[(place + 1) % cycle.len()] as u32)));
                }
            }
        }
    }
}
