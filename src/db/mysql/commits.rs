//! Sets of global transaction ids, in one form for MySQL, MariaDB and Galera. Pure.
//!
//! Invariant: unreadable text gives no set at all, so it never shows that a server has caught up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Stands for every server of a MariaDB domain.
const ANY_SERVER: &str = "*";

/// By origin, the ranges of the numbers of commits. Checkpoints hold it, so it is a format.
///
/// An origin is a UUID with its tag, if it has one; on MariaDB it is `domain/server`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Commits(BTreeMap<String, Vec<(u64, u64)>>);

impl Commits {
    /// As in `uuid:1-5:7:tag:1-2,uuid:1`.
    pub(super) fn of_mysql(set: &str) -> Option<Self> {
        let mut origins = BTreeMap::<_, Vec<_>>::new();
        for of_server in items(set) {
            let (uuid, parts) = of_server.split_once(':')?;
            let mut origin = uuid.to_owned();
            for part in parts.split(':') {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    origin = format!("{uuid}:{part}");
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let range = (first.parse().ok()?, last.parse().ok()?);
                origins.entry(origin.clone()).or_default().push(range);
            }
        }
        Some(Self(origins))
    }

    /// As in `0-1-50,1-2-7`: a domain, a server and its last number.
    pub(super) fn of_mariadb(position: &str) -> Option<Self> {
        Self::by_domain(position, None)
    }

    /// The same for a replica, which applies a domain in order and so has all lower numbers too.
    pub(super) fn replayed_by_mariadb(position: &str) -> Option<Self> {
        Self::by_domain(position, Some(ANY_SERVER))
    }

    fn by_domain(position: &str, in_place_of_server: Option<&str>) -> Option<Self> {
        let origin = |id: &str| {
            let [domain, server, last] = id.split('-').collect::<Vec<_>>().try_into().ok()?;
            let server = in_place_of_server.unwrap_or(server);
            Some((format!("{domain}/{server}"), vec![(1, last.parse().ok()?)]))
        };
        items(position).map(origin).collect::<Option<_>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The two sets must share no origin.
    pub(super) fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// The commits that these servers wrote, by their UUIDs or ids, and all others.
    pub(super) fn split(&self, servers: &[String]) -> (Self, Self) {
        let is_theirs = |origin: &str| {
            let untagged = origin.split(':').next();
            let server = untagged.and_then(|server| server.rsplit('/').next());
            servers.iter().any(|one| Some(one.as_str()) == server)
        };
        let all = self.0.clone().into_iter();
        let (theirs, others) = all.partition(|(origin, _)| is_theirs(origin));
        (Self(theirs), Self(others))
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        other
            .0
            .iter()
            .all(|(origin, ranges)| ranges.iter().all(|range| self.has_range(origin, *range)))
    }

    /// The server joins ranges that touch, so one of ours must hold it whole.
    fn has_range(&self, origin: &str, (first, last): (u64, u64)) -> bool {
        let of_domain = origin
            .split_once('/')
            .and_then(|(domain, _)| self.0.get(&format!("{domain}/{ANY_SERVER}")));
        let mut ranges = self.0.get(origin).into_iter().chain(of_domain).flatten();
        ranges.any(|range| range.0 <= first && last <= range.1)
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_contains_another_only_with_each_of_its_ranges_and_tags() {
        let set = |text| Commits::of_mysql(text).unwrap();
        let held = set("a-1:1-5:8-9:bulk:1-2,\nb-2:3");
        for (needed, is_held) in [
            ("", true),
            ("a-1:1-5:9,b-2:3", true),
            ("a-1:bulk:2", true),
            ("a-1:1-6", false),
            ("a-1:1-9", false),
            ("a-1:bulk:1-3", false),
            ("c-3:1", false),
        ] {
            assert_eq!(held.contains(&set(needed)), is_held, "{needed}");
        }
        assert_eq!(held.split(&["a-1".into()]).1, set("b-2:3"));
        assert_eq!(Commits::of_mysql("a-1:1-x"), None);
    }

    #[test]
    fn a_replicas_own_writes_do_not_make_up_for_those_that_it_lacks() {
        let published = Commits::of_mariadb("0-1-90").unwrap();
        let has = |written, replayed| {
            let held = Commits::of_mariadb(written)
                .unwrap()
                .and(Commits::replayed_by_mariadb(replayed).unwrap());
            held.contains(&published)
        };
        assert!(has("0-1-90", "") && has("", "0-1-90") && has("", "0-3-95"));
        assert!(!has("0-2-200", "0-1-50") && !has("", "1-1-200"));
    }
}
