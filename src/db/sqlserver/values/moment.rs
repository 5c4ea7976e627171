//! The six types of date and time, as one count. Pure.

use mssql_tds::datatypes::column_values::{
    SqlDateTime, SqlDateTime2, SqlDateTimeOffset, SqlSmallDateTime, SqlTime,
};

use super::Value;
use crate::db::calendar::{EPOCH_DAYS, calendar};
use crate::db::text::{finer_clock, finer_timestamp};

/// A tick is 100 nanoseconds, the seventh digit of a second.
pub(crate) const TICKS_A_MICRO: i64 = 10;
pub(crate) const TICKS_A_MILLI: i64 = 10_000;
const TICKS_A_SECOND: i64 = 10_000_000;
const TICKS_A_MINUTE: i64 = 60 * TICKS_A_SECOND;
pub(crate) const TICKS_A_DAY: i64 = 86_400 * TICKS_A_SECOND;

const DAYS_FROM_YEAR_1: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Moment {
    /// Since 1970, in UTC if there is an offset. For a time of day, since midnight.
    pub(crate) ticks: i64,
    has_date: bool,
    /// The decimal places of its seconds, if it has a time.
    scale: Option<u8>,
    /// In minutes.
    offset: Option<i16>,
}

impl Moment {
    #[inline]
    pub(crate) fn of(value: &Value) -> Option<Self> {
        // The driver's field holds ticks, whatever its name says.
        let of_time = |time: &SqlTime| (time.time_nanoseconds.cast_signed(), Some(time.scale));
        let dated = |days: i64, (time, scale): (i64, Option<u8>)| Self {
            ticks: days.saturating_mul(TICKS_A_DAY).saturating_add(time),
            has_date: true,
            scale,
            offset: None,
        };
        let of_datetime2 =
            |it: &SqlDateTime2| dated(i64::from(it.days) - DAYS_FROM_YEAR_1, of_time(&it.time));
        Some(match value {
            Value::Date(date) => dated(i64::from(date.get_days()) - DAYS_FROM_YEAR_1, (0, None)),
            Value::Time(time) => Self {
                has_date: false,
                ..dated(0, of_time(time))
            },
            Value::DateTime2(it) => of_datetime2(it),
            Value::DateTimeOffset(SqlDateTimeOffset { datetime2, offset }) => Self {
                offset: Some(*offset),
                ..of_datetime2(datetime2)
            },
            // `datetime` counts 300 a second, and the nearest millisecond names the count.
            Value::DateTime(SqlDateTime { days, time }) => dated(
                i64::from(*days) - DAYS_FROM_1900,
                ((i64::from(*time) * 10 + 1) / 3 * TICKS_A_MILLI, Some(3)),
            ),
            Value::SmallDateTime(SqlSmallDateTime { days, time }) => dated(
                i64::from(*days) - DAYS_FROM_1900,
                (i64::from(*time) * TICKS_A_MINUTE, Some(0)),
            ),
            _ => return None,
        })
    }

    pub(crate) fn scale(self) -> Option<u8> {
        self.scale
    }

    /// As every target takes a time that has more digits than its field. It has no offset.
    pub(crate) fn finer(self) -> String {
        let micros = self.ticks.div_euclid(TICKS_A_MICRO);
        let text = if self.has_date {
            finer_timestamp(micros, false)
        } else {
            finer_clock(micros)
        };
        if self.ticks % TICKS_A_MICRO == 0 {
            return text;
        }
        let seconds = text
            .split_once('.')
            .map_or(text.as_str(), |(seconds, _)| seconds);
        format!("{seconds}.{:07}", self.ticks.rem_euclid(TICKS_A_SECOND))
    }

    /// As the server writes it.
    pub(crate) fn text(self) -> String {
        let offset = self
            .offset
            .map(|minutes| format!(" {}", offset_text(minutes)));
        self.local(" ") + &offset.unwrap_or_default()
    }

    pub(crate) fn iso(self) -> String {
        match self.offset {
            Some(0) => self.local("T") + "Z",
            offset => self.local("T") + &offset.map(offset_text).unwrap_or_default(),
        }
    }

    fn local(self, separator: &str) -> String {
        let ticks = self
            .ticks
            .saturating_add(i64::from(self.offset.unwrap_or(0)) * TICKS_A_MINUTE);
        let date = self.has_date.then(|| {
            let (year, month, day) = calendar(ticks.div_euclid(TICKS_A_DAY) - EPOCH_DAYS);
            format!("{year:04}-{month:02}-{day:02}")
        });
        let time = self.scale.map(|scale| {
            let seconds = ticks.rem_euclid(TICKS_A_DAY) / TICKS_A_SECOND;
            let fraction = format!(".{:07}", ticks.rem_euclid(TICKS_A_SECOND));
            let shown = if scale == 0 {
                0
            } else {
                usize::from(scale.min(7)) + 1
            };
            let minutes = seconds / 60;
            format!(
                "{:02}:{:02}:{:02}",
                minutes / 60,
                minutes % 60,
                seconds % 60
            ) + &fraction[..shown]
        });
        Vec::from_iter(date.into_iter().chain(time)).join(separator)
    }
}

pub(crate) fn offset_text(minutes: i16) -> String {
    let length = minutes.unsigned_abs();
    let sign = if minutes < 0 { '-' } else { '+' };
    format!("{sign}{:02}:{:02}", length / 60, length % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_a_datetimes_300_steps_has_a_millisecond_of_its_own() {
        let step = |time| Value::DateTime(SqlDateTime { days: 25_567, time });
        let millis = |time| Moment::of(&step(time)).unwrap().ticks / 10_000;
        assert_eq!(
            [0, 1, 2, 3, 250, 251, 299].map(millis),
            [0, 3, 7, 10, 833, 837, 997]
        );
        assert!((0..300).all(|step| (millis(step) as f64 * 0.3).round() == f64::from(step)));
    }

    #[test]
    fn an_offset_is_kept_with_the_local_time() {
        let datetime2 = SqlDateTime2 {
            days: 719_162,
            time: SqlTime {
                time_nanoseconds: 1_234_567,
                scale: 7,
            },
        };
        let moment = Moment::of(&Value::DateTimeOffset(SqlDateTimeOffset {
            datetime2,
            offset: -210,
        }))
        .unwrap();
        assert_eq!(moment.ticks, 1_234_567);
        assert_eq!(moment.text(), "1969-12-31 20:30:00.1234567 -03:30");
        assert_eq!(moment.iso(), "1969-12-31T20:30:00.1234567-03:30");
    }
}
