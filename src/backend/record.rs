//! The lock record as the stock binaries store it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::LockRecord;

/// The fields are in Go's order.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Wire {
    #[serde(rename = "ID")]
    id: String,
    operation: String,
    info: String,
    who: String,
    version: String,
    created: String,
    path: String,
}

const GO_ZERO_TIME: &str = "0001-01-01T00:00:00Z";

impl LockRecord {
    /// Such as `apply`.
    pub fn operation_name(&self) -> String {
        self.operation.trim_start_matches("OperationType").to_lowercase()
    }

    /// A record for an apply by this user on this host, now, under a fresh id.
    pub fn new(info: String, version: String) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            operation: "OperationTypeApply".into(),
            info,
            who: format!("{}@{host}", user_name()),
            version,
            created: Timestamp::from_second(Timestamp::now().as_second()).ok(),
        }
    }

    /// For a lock whose record is missing or unreadable.
    pub(super) fn anonymous(id: String) -> Self {
        let none = String::new;
        Self { id, operation: none(), info: none(), who: "unknown".into(), version: none(), created: None }
    }

    /// Byte for byte what Go writes: OpenTofu frees a DynamoDB lock only if its own encoding matches.
    pub(super) fn encode(&self, path: &str) -> String {
        let Self { id, operation, info, who, version, created } = self.clone();
        let created = created.map_or_else(|| GO_ZERO_TIME.into(), |time| time.to_string());
        let wire = Wire { id, operation, info, who, version, created, path: path.into() };
        let mut json = serde_json::to_string(&wire).expect("strings serialise");
        for escaped in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
            json = json.replace(escaped, &format!("\\u{:04x}", u32::from(escaped)));
        }
        json
    }

    pub(super) fn decode(json: &[u8]) -> Option<Self> {
        let Wire { id, operation, info, who, version, created, .. } = serde_json::from_slice(json).ok()?;
        let created = created.parse().ok().filter(|_| created != GO_ZERO_TIME);
        (!id.is_empty()).then_some(Self { id, operation, info, who, version, created })
    }
}

fn user_name() -> String {
    let uid = rustix::process::getuid().as_raw().to_string();
    let from_passwd = || {
        let passwd = std::fs::read_to_string("/etc/passwd").ok()?;
        let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        entry.split(':').next().map(str::to_owned)
    };
    std::env::var("USER").ok().filter(|name| !name.is_empty()).or_else(from_passwd).unwrap_or(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_as_go_does_and_reads_it_back() {
        let record = LockRecord {
            id: "1".into(),
            operation: "OperationTypeApply".into(),
            info: "a<b>&\"é".into(),
            who: "me@host".into(),
            version: "1.11.5".into(),
            created: "2026-03-04T06:06:07.120+01:00".parse().ok(),
        };
        let json = record.encode("b/k");
        assert_eq!(
            json,
            r#"{"ID":"1","Operation":"OperationTypeApply","Info":"a\u003cb\u003e\u0026\"é","Who":"me@host","Version":"1.11.5","Created":"2026-03-04T05:06:07.12Z","Path":"b/k"}"#
        );
        assert_eq!(LockRecord::decode(json.as_bytes()), Some(record));
    }

    #[test]
    fn a_record_without_an_id_is_unreadable() {
        for json in ["", "{}", "[1]", r#"{"Who":"me"}"#] {
            assert_eq!(LockRecord::decode(json.as_bytes()), None, "{json}");
        }
    }
}
