//! The queue against a receiver with random rules. What must come of them is worked out from the
//! rules alone.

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

impl Item for Edit {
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
}

impl RuleKeeper {
    fn take(&mut self, edits: &[&Edit], alongside: &[&Edit]) -> Result<Answer> {
        let is_there = |number| {
            self.written.contains(&number) || alongside.iter().any(|edit| edit.number == number)
        };
        if edits
            .iter()
            .any(|edit| edit.is_invalid || !edit.needs.is_none_or(is_there))
        {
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
        assert!(matches!(
            queue.send(&mut receiver, batch.to_vec()).unwrap(),
            Sent::All
        ));
    }
    (queue, receiver)
}

fn waiting(queue: &EditQueue) -> Vec<usize> {
    queue
        .waiting()
        .iter()
        .map(|waiting| waiting.item.number)
        .collect()
}

/// The edits that some order of single writes gets through.
fn possible(edits: &[Edit]) -> BTreeSet<usize> {
    let mut possible = BTreeSet::new();
    for edit in edits.iter().cycle().take(edits.len().pow(2)) {
        let earlier = edits[..edit.number]
            .iter()
            .filter(|earlier| earlier.key == edit.key);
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
        let mut edits = Vec::new();
        for number in 0..count {
            let needs = (random.u8(..4) == 0).then(|| random.usize(..count));
            let is_invalid = random.u8(..25) == 0;
            edits.push(Edit {
                number,
                key: random.usize(..20),
                needs,
                is_invalid,
                bytes: 1,
            });
        }
        let (mut queue, mut receiver) = send_all(&edits, random.usize(1..30));
        let at_first = receiver.written.len();
        queue.retry(&mut receiver).unwrap();
        retried += receiver.written.len() - at_first;
        left += queue.waiting().len();

        let written = BTreeSet::from_iter(receiver.written.iter().copied());
        assert_eq!(
            written.len(),
            receiver.written.len(),
            "seed {seed}: an edit was written twice"
        );
        assert!(
            written.is_superset(&possible(&edits)),
            "seed {seed}: an edit waits in vain"
        );
        let others = Vec::from_iter((0..count).filter(|number| !written.contains(number)));
        assert_eq!(waiting(&queue), others, "seed {seed}");
        for key in 0..20 {
            let then_waiting = receiver.written.iter().chain(&others);
            assert!(
                then_waiting
                    .filter(|&&number| edits[number].key == key)
                    .is_sorted(),
                "seed {seed}, key {key}"
            );
        }
    }
    assert!(
        retried > 300 && left > 300,
        "{retried} were written late, and {left} not at all"
    );
}

fn ring(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Edit> {
    numbers.clone().map(move |number| {
        let next = if number + 1 == numbers.end {
            numbers.start
        } else {
            number + 1
        };
        Edit {
            number,
            key: number,
            needs: Some(next),
            ..Edit::default()
        }
    })
}

#[test]
fn rings_of_any_length_are_written() {
    let edits: Vec<_> = [0..2, 2..34, 34..37, 37..120]
        .into_iter()
        .flat_map(ring)
        .collect();
    let (mut queue, mut receiver) = send_all(&edits, 50);
    assert!(receiver.written.is_empty());
    queue.retry(&mut receiver).unwrap();
    assert_eq!(receiver.written, Vec::from_iter(0..120));
}

#[test]
fn a_joint_write_leaves_out_what_depends_on_an_item_that_is_not_chosen() {
    let invalid = Edit {
        is_invalid: true,
        ..Edit::default()
    };
    let behind_it = Edit {
        number: 1,
        ..Edit::default()
    };
    let edits: Vec<_> = [invalid, behind_it].into_iter().chain(ring(2..4)).collect();
    let (mut queue, mut receiver) = send_all(&edits, 4);
    queue
        .retry_together(&mut receiver, |waiting| !waiting.item.is_invalid)
        .unwrap();
    assert_eq!(
        (receiver.written, waiting(&queue)),
        (vec![2, 3], vec![0, 1])
    );
}

#[test]
fn a_full_queue_gives_back_what_it_has_not_tried() {
    for (max_items, bytes) in [(3, 1), (usize::MAX, MAX_BYTES / 3)] {
        let edits = (0..10).map(|number| Edit {
            number,
            key: number,
            needs: None,
            is_invalid: true,
            bytes,
        });
        let mut queue = Queue::new(max_items, BTreeSet::new());
        let Sent::Full(untried) = queue
            .send(&mut RuleKeeper::default(), edits.collect())
            .unwrap()
        else {
            panic!("the queue took more than its limit");
        };
        assert_eq!(waiting(&queue), [0, 1, 2, 3]);
        assert!(untried.iter().map(|edit| edit.number).eq(4..10));
    }
}
