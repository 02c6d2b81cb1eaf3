//! A parsed file, in either syntax.

use std::{
    fmt, fs,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use sha2::{Digest, Sha256};

use super::{Body, Span, json, parser::parse_body};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// A line of a user's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub path: Arc<Path>,
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.line)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Native,
    /// A `.tf.json` file.
    JsonModule,
    /// The same for OpenTofu, to which the settings of a backend are templates too.
    TofuJsonModule,
    /// A `.tfvars.json` file, in which no string is a template.
    JsonValues,
}

impl Syntax {
    pub fn by_name(path: &Path, json: Self) -> Self {
        if path.extension().is_some_and(|extension| extension == "json") { json } else { Self::Native }
    }
}

#[derive(Debug)]
pub struct File {
    pub path: Arc<Path>,
    pub syntax: Syntax,
    /// Always native syntax: a JSON file is translated. Spans index this.
    pub text: String,
    /// After a syntax error, what came before it.
    pub body: Body,
    pub error: Option<(Origin, String)>,
    /// Some bytes were not UTF-8, so `text` is not the file.
    pub lossy: bool,
    /// Of the bytes on disk.
    pub hash: [u8; 32],
    /// Offsets in `text`, ascending, each with the line of the file that starts there.
    lines: Vec<(usize, usize)>,
}

impl File {
    /// `json` is the syntax to use if the name ends in `.json`.
    pub fn read(path: &Path, json: Syntax) -> io::Result<Self> {
        Ok(Self::parse(path, &Self::bytes(path)?, Syntax::by_name(path, json)))
    }

    pub fn bytes(path: &Path) -> io::Result<Vec<u8>> {
        let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20));
        if fs::metadata(path)?.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        // A pipe has no length to ask for.
        fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
    }

    pub fn parse(path: &Path, bytes: &[u8], syntax: Syntax) -> Self {
        let source = String::from_utf8_lossy(bytes);
        let lossy = matches!(source, std::borrow::Cow::Owned(_));
        let source = source.trim_prefix('\u{feff}');
        let starts = std::iter::once(0).chain(source.match_indices('\n').map(|(offset, _)| offset + 1));
        let mut file = Self {
            path: path.into(),
            syntax,
            text: String::new(),
            body: Body::default(),
            error: None,
            lossy,
            hash: Sha256::digest(bytes).into(),
            lines: starts.zip(1..).collect(),
        };
        let mut error = None;
        match syntax {
            Syntax::Native => file.text = source.to_owned(),
            Syntax::JsonModule | Syntax::TofuJsonModule | Syntax::JsonValues => match json::to_native(source, syntax) {
                Ok((text, marks)) => {
                    file.lines = marks.into_iter().map(|(here, there)| (here, file.origin(there).line)).collect();
                    file.text = text;
                }
                Err(invalid) => error = Some(invalid),
            },
        }
        if error.is_none() {
            (file.body, error) = parse_body(&file.text);
        }
        file.error = error.map(|error| {
            let message = if lossy { "the file is not UTF-8; save it as UTF-8".into() } else { error.message };
            (file.origin(error.offset), message)
        });
        file
    }

    pub fn slice(&self, span: &Span) -> &str {
        &self.text[span.clone()]
    }

    pub fn origin(&self, offset: usize) -> Origin {
        let after = self.lines.partition_point(|(start, _)| *start <= offset);
        Origin { path: self.path.clone(), line: after.checked_sub(1).map_or(1, |index| self.lines[index].1) }
    }
}
