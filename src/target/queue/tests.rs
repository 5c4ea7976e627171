//! The queue against a receiver with random rules, from which alone the oracle works.

use std::collections::BTreeSet;

use super::*;

#[derive(Clone, Default)]
struct Edit {
    number: usize,
    key: usize,
    /// The edit that must be written first, or in the same joint write.
    needs: Option<usize>,
    is_invalid: bool,
    bytes: usize,
}

fn edit(number: usize, key: usize) -> Edit {
    Edit {
        number,
        key,
        ..Edit::default()
    }
}

impl QueueItem for Edit {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Blockers<Edit> for BTreeSet<usize> {
    fn add(&mut self, waiting: &Edit) {
        self.insert(waiting.key);
    }

    fn blocks(&self, edit: &Edit) -> bool {
        self.contains(&edit.key)
    }
}

#[derive(Default)]
struct RuleKeeper {
    written: Vec<usize>,
    writes: usize,
}

impl RuleKeeper {
    fn take(&mut self, edits: &[&Edit], alongside: &[&Edit]) -> Result<Answer> {
        self.writes += 1;
        let is_there = |number| {
            self.written.contains(&number) || alongside.iter().any(|edit| edit.number == number)
        };
        let is_refused = |edit: &&Edit| edit.is_invalid || !edit.needs.is_none_or(is_there);
        if edits.iter().any(is_refused) {
            return Ok(Answer::Refused(Refusal::because("a rule forbids it")));
        }
        self.written.extend(edits.iter().map(|edit| edit.number));
        Ok(Answer::Done)
    }
}

impl Writer<Edit> for RuleKeeper {
    fn write(&mut self, edits: &[&Edit]) -> Result<Answer> {
        self.take(edits, &[])
    }

    fn write_together(&mut self, edits: &[&Edit]) -> Result<Answer> {
        self.take(edits, edits)
    }
}

type EditQueue = Queue<Edit, BTreeSet<usize>>;

fn send_all(edits: &[Edit], batch_length: usize) -> (EditQueue, RuleKeeper) {
    let mut queue = Queue::new(usize::MAX, BTreeSet::new());
    let mut receiver = RuleKeeper::default();
    for batch in edits.chunks(batch_length) {
        let sent = queue.send(&mut receiver, batch.to_vec());
        assert!(matches!(sent, Ok(Taken::All)));
    }
    (queue, receiver)
}

fn waiting(queue: &EditQueue) -> Vec<usize> {
    queue.waiting().iter().map(|it| it.item.number).collect()
}

/// The edits that some order of single writes gets through.
fn possible(edits: &[Edit]) -> BTreeSet<usize> {
    let mut possible = BTreeSet::new();
    for edit in edits.iter().cycle().take(edits.len().pow(2)) {
        let earlier = edits[..edit.number].iter().filter(|it| it.key == edit.key);
        let mut needed = earlier.map(|earlier| earlier.number).chain(edit.needs);
        if !edit.is_invalid && needed.all(|number| possible.contains(&number)) {
            possible.insert(edit.number);
        }
    }
    possible
}

#[test]
fn all_that_some_order_allows_is_written_once_and_each_key_keeps_its_order() {
    let (mut retried, mut left) = (0, 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(1..60);
        let mut edits = Vec::from_iter((0..count).map(|number| edit(number, random.usize(..20))));
        for edit in &mut edits {
            edit.needs = (random.u8(..4) == 0).then(|| random.usize(..count));
            edit.is_invalid = random.u8(..25) == 0;
        }
        let (mut queue, mut receiver) = send_all(&edits, random.usize(1..30));
        let at_first = receiver.written.len();
        queue.retry(&mut receiver).unwrap();
        retried += receiver.written.len() - at_first;
        left += queue.waiting().len();

        let written = BTreeSet::from_iter(receiver.written.iter().copied());
        assert_eq!(written.len(), receiver.written.len(), "seed {seed}: twice");
        assert!(written.is_superset(&possible(&edits)), "seed {seed}: waits");
        let others = Vec::from_iter((0..count).filter(|number| !written.contains(number)));
        assert_eq!(waiting(&queue), others, "seed {seed}");
        for key in 0..20 {
            let then_waiting = receiver.written.iter().chain(&others);
            let of_key = then_waiting.filter(|&&number| edits[number].key == key);
            assert!(of_key.is_sorted(), "seed {seed}, key {key}");
        }
    }
    assert!(retried > 300 && left > 300, "{retried} late, {left} never");
}

fn ring(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Edit> {
    let next = numbers.clone().cycle().skip(1);
    numbers.zip(next).map(|(number, next)| Edit {
        needs: Some(next),
        ..edit(number, number)
    })
}

#[test]
fn rings_of_any_length_are_written() {
    let rings = [0..2, 2..34, 34..37, 37..120];
    let edits: Vec<_> = rings.into_iter().flat_map(ring).collect();
    let (mut queue, mut receiver) = send_all(&edits, 50);
    assert!(receiver.written.is_empty());
    queue.retry(&mut receiver).unwrap();
    assert_eq!(receiver.written, Vec::from_iter(0..120));
}

#[test]
fn a_joint_write_leaves_out_what_depends_on_an_item_that_is_not_chosen() {
    let mut edits = vec![edit(0, 0), edit(1, 0)];
    edits[0].is_invalid = true;
    edits.extend(ring(2..4));
    let (mut queue, mut receiver) = send_all(&edits, 4);
    let is_chosen = |waiting: &Waiting<Edit>| !waiting.item.is_invalid;
    queue.retry_together(&mut receiver, is_chosen).unwrap();
    assert_eq!(receiver.written, [2, 3]);
    assert_eq!(waiting(&queue), [0, 1]);
}

#[test]
fn a_full_queue_gives_back_what_it_has_not_tried() {
    for (max_items, bytes) in [(3, 1), (usize::MAX, MAX_BYTES / 3)] {
        let edits = (0..10).map(|number| Edit {
            is_invalid: true,
            bytes,
            ..edit(number, number)
        });
        let mut queue = Queue::new(max_items, BTreeSet::new());
        let sent = queue.send(&mut RuleKeeper::default(), edits.collect());
        let Ok(Taken::Full(untried)) = sent else {
            panic!("the queue took more than its limit");
        };
        assert_eq!(waiting(&queue), [0, 1, 2, 3]);
        assert!(untried.iter().map(|edit| edit.number).eq(4..10));
    }
}

#[test]
fn blocked_items_do_not_split_a_batch() {
    let key = |number| if number % 2 == 0 { 0 } else { number };
    let mut edits = Vec::from_iter((0..200).map(|number| edit(number, key(number))));
    edits[0].is_invalid = true;
    let (mut queue, mut receiver) = send_all(&edits[..1], 1);
    let sent = queue.send(&mut receiver, edits[1..].to_vec());
    assert!(matches!(sent, Ok(Taken::All)));
    assert_eq!((receiver.writes, receiver.written.len()), (2, 100));
    assert_eq!(waiting(&queue), Vec::from_iter((0..200).step_by(2)));
}
