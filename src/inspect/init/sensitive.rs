//! Which columns' names suggest, in English, a secret or personal data. Pure.

/// These count anywhere in a name.
const PARTS: &[&str] = &[
    "address",
    "apikey",
    "birth",
    "cardnumber",
    "credential",
    "creditcard",
    "email",
    "firstname",
    "fullname",
    "lastname",
    "licensenumber",
    "nationalid",
    "passphrase",
    "passport",
    "passwd",
    "password",
    "phone",
    "postalcode",
    "postcode",
    "privatekey",
    "salary",
    "secret",
    "socialsecurity",
    "surname",
    "taxid",
    "token",
    "zipcode",
];

/// These are short, so they count only as words of their own.
const WORDS: &[&str] = &[
    "cvc", "cvv", "dob", "gender", "iban", "ip", "mail", "mobile", "otp", "pin", "pwd", "salt",
    "ssn", "street", "totp",
];

pub(super) fn is_sensitive(column: &str) -> bool {
    let column = column.to_lowercase();
    let words: Vec<_> = column
        .split(|letter: char| !letter.is_alphabetic())
        .collect();
    let joined = words.concat();
    PARTS.iter().any(|part| joined.contains(part)) || words.iter().any(|word| WORDS.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_words_count_only_on_their_own() {
        for column in [
            "password_hash",
            "EMail",
            "api_key",
            "lastName",
            "last_ip",
            "ssn",
            "date_of_birth",
        ] {
            assert!(is_sensitive(column), "{column}");
        }
        for column in [
            "id",
            "shipping_cost",
            "description",
            "pinned",
            "name",
            "cache_key",
        ] {
            assert!(!is_sensitive(column), "{column}");
        }
    }
}
