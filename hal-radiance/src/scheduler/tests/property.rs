//! Any graph of work, submitted in any order, ends as the graph alone says it must.

use std::collections::HashMap;

use iree_sys::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::fake::{Code, Event, FOREIGN, Fake, Outcome, follow_news, run_to_rest};
use crate::affinity::QUEUES;
use crate::scheduler::backend::Runner;
use crate::scheduler::service::Service;

const MOST_NODES: usize = 16;
const FAILURE: Code = IREE_STATUS_DATA_LOSS;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Job(Runner),
    /// A semaphore that the user signals or fails.
    Gate,
    /// One that nobody does.
    Forgotten,
}

/// Its name is also that of the semaphore that it signals.
#[derive(Clone, Debug)]
struct Node {
    name: usize,
    kind: Kind,
    queue: usize,
    /// Earlier nodes.
    waits: Vec<usize>,
    fails: bool,
}

/// What may happen between two of the user's calls.
#[derive(Clone, Copy, Debug)]
enum Move {
    Ring(usize),
    Retire,
    Serve,
}

fn graphs() -> impl Strategy<Value = Vec<Node>> {
    let kind = prop_oneof![
        14 => Just(Kind::Job(Runner::Ring)),
        3 => select(&[Runner::Host, Runner::User][..]).prop_map(Kind::Job),
        2 => Just(Kind::Gate),
        1 => Just(Kind::Forgotten),
    ];
    let waits = prop::collection::vec(any::<Index>(), 0..3);
    let node = (kind, 0..QUEUES, waits, prop::bool::weighted(0.08), prop::bool::weighted(0.15));
    prop::collection::vec(node, 1..=MOST_NODES).prop_map(|drawn| {
        let mut nodes = Vec::<Node>::new();
        for (kind, queue, waits, fails, is_foreign) in drawn {
            let can_wait = matches!(kind, Kind::Job(_)) && !nodes.is_empty();
            let waits = waits.iter().filter(|_| can_wait).map(|at| at.get(&nodes).name).collect();
            let name = nodes.len() + if is_foreign { FOREIGN } else { 0 };
            nodes.push(Node { name, kind, queue, waits, fails });
        }
        nodes
    })
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let one = prop_oneof![(0..QUEUES).prop_map(Move::Ring), Just(Move::Retire), Just(Move::Serve)];
    prop::collection::vec(one, 0..4)
}

/// The outcome of each node, or `None` for one that waits for ever.
fn outcomes(nodes: &[Node]) -> HashMap<usize, Option<Outcome>> {
    let mut outcomes = HashMap::new();
    for node in nodes {
        let waits: Vec<_> = node.waits.iter().map(|wait| outcomes[wait]).collect();
        let outcome = if waits.contains(&Some(Err(FAILURE))) {
            Some(Err(FAILURE))
        } else if waits.contains(&None) || node.kind == Kind::Forgotten {
            None
        } else {
            Some(if node.fails { Err(FAILURE) } else { Ok(()) })
        };
        outcomes.insert(node.name, outcome);
    }
    outcomes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn work_runs_once_after_its_waits_or_fails_with_them_or_is_cancelled(
        nodes in graphs(),
        order in Just(Vec::from_iter(0..MOST_NODES)).prop_shuffle(),
        moves in prop::collection::vec(moves(), MOST_NODES),
    ) {
        let (fake, scheduler) = Fake::with_scheduler();
        for (node, moves) in order.iter().filter_map(|&index| nodes.get(index)).zip(moves) {
            match node.kind {
                Kind::Job(runner) => {
                    let job = fake.job(node.name).on(node.queue).run_by(runner).after(&node.waits);
                    scheduler.submit(if node.fails { job.failing(FAILURE) } else { job })?;
                }
                Kind::Gate if node.fails => fake.fail(node.name, FAILURE),
                Kind::Gate => fake.signal(node.name),
                Kind::Forgotten => {}
            }
            for next in moves {
                match next {
                    Move::Ring(queue) => _ = fake.step(queue),
                    Move::Retire => scheduler.retire(),
                    Move::Serve => follow_news(&scheduler),
                }
            }
        }
        run_to_rest(&scheduler);

        let expected = outcomes(&nodes);
        for queue in 0..QUEUES {
            prop_assert!(fake.ring(queue).is_empty(), "a ring is blocked");
        }
        for node in &nodes {
            prop_assert_eq!(fake.shown(node.name), expected[&node.name], "of {}", node.name);
        }

        Service::start(&scheduler)?.stop(());
        let events = fake.world().events.clone();
        let count = |event| events.iter().filter(|&&other| other == event).count();
        let time = |event| events.iter().position(|&other| other == event);
        for &Node { name, kind, ref waits, .. } in &nodes {
            let Kind::Job(_) = kind else { continue };
            let outcome = expected[&name].unwrap_or(Err(IREE_STATUS_CANCELLED));
            prop_assert_eq!(fake.shown(name), Some(outcome), "of {}", name);
            prop_assert_eq!((count(Event::Dropped(name)), count(Event::Shown(name))), (1, 1));
            prop_assert!(time(Event::Dropped(name)) < time(Event::Shown(name)));
            prop_assert_eq!(count(Event::Concluded(name, outcome)), 1, "conclusions of {}", name);
            prop_assert!(time(Event::Concluded(name, outcome)) < time(Event::Dropped(name)));

            let must_run = waits.iter().all(|wait| expected[wait] == Some(Ok(())));
            prop_assert_eq!(count(Event::Ran(name)), usize::from(must_run), "runs of {}", name);
            for &wait in waits.iter().filter(|_| must_run) {
                let done = time(Event::Ran(wait)).or(time(Event::Shown(wait)));
                prop_assert!(done < time(Event::Ran(name)), "{} ran before {}", name, wait);
                prop_assert!(time(Event::Shown(wait)) < time(Event::Shown(name)));
            }
        }
    }
}
