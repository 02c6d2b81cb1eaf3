//! A server for the `http` backend with one state, plain or as GitLab's API code behaves.

use std::sync::Mutex;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::web::{Asked, Reply, Web, reply, reply_json};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Checks no lock id, which the protocol allows.
    Plain,
    GitLab,
}

impl Dialect {
    pub fn path(self) -> &'static str {
        match self {
            Self::Plain => "/states/app",
            Self::GitLab => "/api/v4/projects/7/terraform/state/app",
        }
    }
}

struct State {
    dialect: Dialect,
    bytes: Option<Bytes>,
    serials: Vec<Value>,
    lock: Option<Value>,
}

/// Lets in `tester` with the password `testsecret`.
pub fn answerer(dialect: Dialect) -> impl Fn(&Asked) -> Reply + Send + Sync {
    let state = Mutex::new(State { dialect, bytes: None, serials: Vec::new(), lock: None });
    move |asked| state.lock().unwrap().answer(asked)
}

pub fn serve(dialect: Dialect) -> Web {
    Web::serve(answerer(dialect))
}

impl State {
    fn answer(&mut self, asked: &Asked) -> Reply {
        if asked.header("authorization") != format!("Basic {}", BASE64_STANDARD.encode("tester:testsecret")) {
            return reply_json(401, json!({"message": "401 Unauthorized"}));
        }
        if !asked.body.is_empty() && asked.header("content-md5") != BASE64_STANDARD.encode(Md5::digest(&asked.body)) {
            return reply(400, "wrong Content-MD5");
        }
        let body = serde_json::from_slice(&asked.body).unwrap_or_default();
        match (asked.path().strip_prefix(self.dialect.path()), asked.method.as_str(), self.dialect) {
            (Some(""), "GET", Dialect::GitLab) if self.bytes.is_none() && self.lock.is_some() => reply(204, ""),
            (Some(""), "GET", _) => self.bytes.clone().map_or(reply(404, ""), |bytes| reply(200, bytes)),
            (Some(""), "POST", _) => self.write(asked, &body),
            (Some("/lock"), "LOCK", Dialect::Plain) | (Some("/lock"), "POST", Dialect::GitLab) => self.lock(body),
            (Some("/lock"), "UNLOCK", Dialect::Plain) | (Some("/lock"), "DELETE", Dialect::GitLab) => {
                self.unlock(&body)
            }
            _ => reply(404, ""),
        }
    }

    fn write(&mut self, asked: &Asked, state: &Value) -> Reply {
        if self.dialect == Dialect::GitLab {
            if self.lock.as_ref().is_some_and(|lock| lock["ID"].as_str() != asked.query("ID").as_deref()) {
                return reply_json(409, json!({"message": "the state is locked"}));
            }
            if self.serials.contains(&state["serial"]) {
                return reply_json(422, json!({"message": "Version has already been taken"}));
            }
        }
        self.serials.push(state["serial"].clone());
        self.bytes = Some(asked.body.clone());
        reply(200, "")
    }

    fn lock(&mut self, mut record: Value) -> Reply {
        let keys = ["ID", "Operation", "Info", "Who", "Version", "Created", "Path"];
        match (&self.lock, self.dialect) {
            _ if !keys.iter().all(|key| record[key].is_string()) => reply(400, "a key is missing"),
            (Some(held), Dialect::Plain) => reply_json(423, held.clone()),
            (Some(held), Dialect::GitLab) => {
                (record["ID"], record["Created"], record["Who"]) =
                    (held["ID"].clone(), held["Created"].clone(), "tester".into());
                reply_json(409, record)
            }
            (None, _) => {
                self.lock = Some(record);
                reply(200, "")
            }
        }
    }

    fn unlock(&mut self, record: &Value) -> Reply {
        let is_another = self.lock.as_ref().is_some_and(|held| record["ID"].is_string() && held["ID"] != record["ID"]);
        if is_another && self.dialect == Dialect::GitLab {
            return reply(409, "");
        }
        self.lock = None;
        reply(200, "")
    }
}
