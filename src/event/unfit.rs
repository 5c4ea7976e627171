//! The ways in which a value can have no form in an event.

/// Why a value cannot be published. It never quotes the value, which may be private.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unfit {
    #[error("NaN and infinity do not fit a decimal")]
    NotFinite,
    #[error("the number has more decimal places than its type declares")]
    BeyondScale,
    #[error("the year is outside 1 to 9999, which common Avro readers refuse")]
    FarYear,
    #[error("the time is 24:00:00, which common Avro readers refuse")]
    EndOfDay,
    #[error("the date is zero, or is not in the calendar")]
    NoDate,
    #[error("the time is negative or beyond a day, and Debezium's type for it is a time of day")]
    BeyondDay,
    #[error("the number is above 2^63 - 1, and Debezium's type for it is a long")]
    BeyondLong,
    #[error(
        "the year is outside 1678 to 2261, and Debezium's type for it is a count of nanoseconds"
    )]
    BeyondNanos,
    #[error("the array has more than one dimension")]
    Dimensions,
    #[error("the array holds a NULL, which Debezium's type for an array of an enum cannot")]
    NullLabel,
    #[error("the bit string is empty, and Debezium's type for it is a boolean")]
    NoBit,
    #[error("the value does not fit a 64-bit count of microseconds")]
    Overflow,
    #[error("the row is far larger than any event may be")]
    TooLarge,
    #[error("a row within it cannot be published")]
    Member,
    #[error("the text holds a byte that is no character in UTF-8, or a second code for one")]
    NotUtf8,
    #[error("the server sent bytes that are not of the column's type")]
    Malformed,
}
