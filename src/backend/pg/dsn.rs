//! Connection strings, as the stock binaries' driver reads them.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::backend::settings::{Result, Settings};

pub type Parameters = BTreeMap<String, String>;

const VARIABLES: [(&str, &str); 16] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGSERVICE", "service"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCRL", "sslcrl"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
];

/// `conn_str`, with its gaps filled from libpq's variables.
pub fn parameters(settings: &Settings) -> Result<Parameters> {
    let text = settings.text("conn_str", &["PG_CONN_STR"])?.unwrap_or_default();
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let given = if is_url { from_url(&text) } else { from_pairs(&text) };
    let given = given.ok_or_else(|| settings.invalid("conn_str", "is not a connection string"))?;
    let from_env = VARIABLES.iter().filter_map(|(variable, name)| Some(((*name).into(), settings.env(&[variable])?)));
    Ok(from_env.chain(given.into_iter().filter(|(_, value)| !value.is_empty())).collect())
}

fn from_url(text: &str) -> Option<Parameters> {
    const NO_HOST: &str = "no-host.invalid";
    // Go accepts a user without a host.
    let url = Url::parse(text).or_else(|_| Url::parse(&text.replacen("@/", &format!("@{NO_HOST}/"), 1))).ok()?;
    let port = url.port().map_or_default(|port| port.to_string());
    let parts = [
        ("user", url.username()),
        ("password", url.password().unwrap_or_default()),
        ("host", url.host_str().filter(|host| *host != NO_HOST).unwrap_or_default().trim_matches(['[', ']'])),
        ("port", &port),
        ("dbname", url.path().trim_start_matches('/')),
    ];
    let parts = parts.map(|(name, value)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into_owned()));
    Some(parts.into_iter().chain(url.query_pairs().into_owned()).collect())
}

/// `name=value name = 'a \' value'`
fn from_pairs(text: &str) -> Option<Parameters> {
    let mut parameters = Parameters::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=').filter(|(name, _)| !name.trim().contains(char::is_whitespace))?;
        let after = after.trim_start();
        let is_quoted = after.starts_with('\'');
        let mut characters = after[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.push(characters.next()?),
                Some('\'') if is_quoted => break,
                None if is_quoted => return None,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                _ => break,
            }
        }
        parameters.insert(name.trim().into(), value);
        rest = characters.as_str().trim_start();
    }
    Some(parameters)
}

/// Searches a `.pgpass` for a host, port, database and user.
pub fn password_in(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut fields = vec![String::new()];
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.push(characters.next()?),
                _ => fields.last_mut()?.push(character),
            }
        }
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_the_same_parameters() {
        let mut url = from_url("postgres://me:a%20'b@db.example:6432/states?sslmode=disable").unwrap();
        url.retain(|_, value| !value.is_empty());
        let pairs = r"user=me password = 'a \'b' host=db.example port=6432 dbname=states  sslmode=disable ";
        assert_eq!(from_pairs(pairs), Some(url));
        assert_eq!(from_url("postgres://me@/states?host=/run/pg").unwrap()["host"], "/run/pg");
    }

    #[test]
    fn broken_pairs_are_refused() {
        for text in ["host", "password='open", "a b=c", "password=a\\"] {
            assert_eq!(from_pairs(text), None, "{text}");
        }
    }

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = "#*:*:*:*:comment\nother:*:*:*:no\ndb:*:states:me:a\\:b\n*:*:*:*:last";
        assert_eq!(password_in(file, ["db", "5432", "states", "me"]).as_deref(), Some("a:b"));
        assert_eq!(password_in(file, ["db", "5432", "states", "you"]).as_deref(), Some("last"));
    }
}
