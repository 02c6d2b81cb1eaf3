//! The part of Cloud Storage that the stock binaries and tfcompose use, with one bucket, `states`.

use std::{collections::BTreeMap, sync::Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::web::{Asked, Reply, Web, reply, reply_json, reply_with};

/// Any token that starts with this is let in.
pub const GOOD_TOKEN: &str = "good-token";

struct Object {
    bytes: Bytes,
    generation: u64,
    customer_key_hash: String,
}

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Object>,
    writes: u64,
}

pub fn serve() -> Web {
    let bucket = Mutex::new(Bucket::default());
    Web::serve(move |asked| bucket.lock().unwrap().answer(asked))
}

fn error(status: u16, message: &str) -> Reply {
    reply_json(status, json!({"error": {"code": status, "message": message}}))
}

fn describe(name: &str, object: &Object) -> Value {
    json!({
        "bucket": "states", "name": name, "generation": object.generation.to_string(), "metageneration": "1",
        "size": object.bytes.len().to_string(), "md5Hash": BASE64_STANDARD.encode(Md5::digest(&object.bytes)),
    })
}

impl Bucket {
    fn answer(&mut self, asked: &Asked) -> Reply {
        if !asked.header("authorization").starts_with(&format!("Bearer {GOOD_TOKEN}")) {
            return error(401, "Invalid Credentials");
        }
        let path = asked.path();
        let in_json_api = path.trim_start_matches("/upload").strip_prefix("/storage/v1/b");
        let Some(rest) = in_json_api.unwrap_or(&path).strip_prefix("/states/") else {
            return error(404, "The specified bucket does not exist.");
        };
        match (asked.method.as_str(), in_json_api.and(rest.strip_prefix('o'))) {
            ("POST", Some("")) => self.upload(asked),
            ("GET", Some("")) => self.list(&asked.query("prefix").unwrap_or_default()),
            (_, Some(name)) => self.on_object(asked, &name[1..], asked.query("alt").as_deref() == Some("media")),
            // Google's client downloads through the XML API.
            (_, None) => self.on_object(asked, rest, true),
        }
    }

    fn fails_condition(&self, asked: &Asked, name: &str) -> bool {
        let generation = self.objects.get(name).map_or(0, |object| object.generation);
        asked.query("ifGenerationMatch").is_some_and(|wanted| wanted != generation.to_string())
    }

    fn list(&self, prefix: &str) -> Reply {
        let inside =
            self.objects.iter().filter(|(name, _)| name.strip_prefix(prefix).is_some_and(|rest| !rest.contains('/')));
        reply_json(200, json!({"items": inside.map(|(name, object)| describe(name, object)).collect::<Vec<_>>()}))
    }

    fn upload(&mut self, asked: &Asked) -> Reply {
        let boundary = asked.header("content-type").split_once("boundary=").unwrap().1;
        let body = format!("\r\n{}", std::str::from_utf8(&asked.body).unwrap());
        let delimiter = format!("\r\n--{boundary}");
        let parts: Vec<_> = body.split(&delimiter).filter_map(|part| Some(part.split_once("\r\n\r\n")?.1)).collect();
        let name = serde_json::from_str::<Value>(parts[0]).unwrap()["name"].as_str().unwrap().to_owned();
        if self.fails_condition(asked, &name) {
            return error(412, "At least one of the pre-conditions you specified did not hold.");
        }
        self.writes += 1;
        let object = Object {
            bytes: parts[1].to_owned().into(),
            generation: 1_700_000_000_000_000 + self.writes,
            customer_key_hash: asked.header("x-goog-encryption-key-sha256").into(),
        };
        let description = describe(&name, &object);
        self.objects.insert(name, object);
        reply_json(200, description)
    }

    fn on_object(&mut self, asked: &Asked, name: &str, wants_content: bool) -> Reply {
        let Some(object) = self.objects.get(name) else { return error(404, &format!("No such object: states/{name}")) };
        if self.fails_condition(asked, name) {
            return error(412, "At least one of the pre-conditions you specified did not hold.");
        }
        if asked.method == "DELETE" {
            self.objects.remove(name);
            return reply(204, "");
        }
        if !wants_content {
            return reply_json(200, describe(name, object));
        }
        if object.customer_key_hash != asked.header("x-goog-encryption-key-sha256") {
            return error(400, "The target object is encrypted by a customer-supplied encryption key.");
        }
        reply_with(200, &[("x-goog-generation", &object.generation.to_string())], object.bytes.clone())
    }
}
