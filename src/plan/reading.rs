//! What a text says once an encoding is undone, and where in the text each part of that stands.
//!
//! Decoding what is shown costs nothing for each secret, and finds one inside a larger encoded value.

use std::{io::Read, ops::Range, sync::LazyLock};

use flate2::read::GzDecoder;
use percent_encoding::percent_decode_str;
use regex::Regex;

use super::text;

/// What unpacks to more is hidden unread.
const MAX_INFLATED: usize = 4 << 20;

/// A text with some of its parts replaced.
pub(super) struct Reading {
    pub text: String,
    /// Where each piece starts in `text`, and what it stands for.
    pieces: Vec<(usize, Piece)>,
}

enum Piece {
    Copied { from: usize },
    Replaced(Range<usize>),
}

impl Reading {
    /// Without escape sequences and invisible characters. None if there are none.
    pub fn visible(original: &str) -> Option<Self> {
        let mut reading = Self { text: String::new(), pieces: Vec::new() };
        text::visible_parts(original)?.into_iter().for_each(|part| reading.copy(original, part));
        Some(reading)
    }

    /// With the `%` escapes of a URL undone. None if there are none.
    pub fn unescaped(original: &str) -> Option<Self> {
        static ESCAPES: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("(?:%[0-9A-Fa-f]{2})+").expect("the pattern is valid"));
        let mut reading = Self { text: String::new(), pieces: Vec::new() };
        let mut from = 0;
        for escapes in ESCAPES.find_iter(original) {
            reading.copy(original, from..escapes.start());
            reading.push(&percent_decode_str(escapes.as_str()).decode_utf8_lossy(), Piece::Replaced(escapes.range()));
            from = escapes.end();
        }
        (from > 0).then(|| {
            reading.copy(original, from..original.len());
            reading
        })
    }

    fn copy(&mut self, original: &str, part: Range<usize>) {
        self.push(&original[part.clone()], Piece::Copied { from: part.start });
    }

    fn push(&mut self, text: &str, piece: Piece) {
        if !text.is_empty() {
            self.pieces.push((self.text.len(), piece));
            self.text.push_str(text);
        }
    }

    /// The part of the original that a range of the reading comes from. The range is not empty.
    pub fn origin(&self, range: Range<usize>) -> Range<usize> {
        let of_byte = |at: usize| match &self.pieces[self.pieces.partition_point(|(start, _)| *start <= at) - 1] {
            (start, Piece::Copied { from }) => from + at - start..from + at - start + 1,
            (_, Piece::Replaced(all)) => all.clone(),
        };
        of_byte(range.start).start..of_byte(range.end - 1).end
    }
}

/// The parts of the text that are base64, in either alphabet and on any number of lines, for
/// bytes that `find` finds. It finds nothing shorter than `shortest`.
pub(super) fn find_in_base64(
    text: &str,
    shortest: usize,
    find: impl Fn(&[u8]) -> Vec<Range<usize>>,
) -> Vec<Range<usize>> {
    let (mut found, mut decoded, mut next) = (Vec::new(), Vec::new(), 0);
    for run in text.as_bytes().split(|&byte| sextet(byte).is_none() && !matches!(byte, b'\r' | b'\n')) {
        let start = next;
        next += run.len() + 1;
        if run.len() * 6 < shortest * 8 {
            continue;
        }
        let mut places = Vec::new();
        // A path or a word before the encoded part shifts where its groups of four begin.
        for skipped in 0..4 {
            decode(run.iter().filter_map(|&byte| sextet(byte)).skip(skipped), &mut decoded);
            // As `base64gzip` and cloud-init make. No part of it can be told from the rest.
            if inflated(&decoded).is_some_and(|plain| plain.len() == MAX_INFLATED || !find(&plain).is_empty()) {
                let padding = text.as_bytes()[start + run.len()..].iter().take_while(|&&byte| byte == b'=').count();
                found.push(start..start + run.trim_ascii_end().len() + padding);
            }
            for hit in find(&decoded) {
                if places.is_empty() {
                    places.extend((start..).zip(run).filter(|(_, byte)| sextet(**byte).is_some()).map(|(at, _)| at));
                }
                let end = places[skipped + (hit.end * 4).div_ceil(3) - 1] + 1;
                let padding = text.as_bytes()[end..].iter().take(2).take_while(|&&byte| byte == b'=').count();
                found.push(places[skipped + hit.start * 4 / 3]..end + padding);
            }
        }
    }
    found
}

/// As much as can be read, if it is gzip.
fn inflated(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut plain = bytes.starts_with(&[0x1f, 0x8b]).then(Vec::new)?;
    let _ = GzDecoder::new(bytes).take(MAX_INFLATED as u64).read_to_end(&mut plain);
    Some(plain)
}

fn sextet(byte: u8) -> Option<u8> {
    Some(match byte {
        b'A'..=b'Z' => byte - b'A',
        b'a'..=b'z' => byte - b'a' + 26,
        b'0'..=b'9' => byte - b'0' + 52,
        b'+' | b'-' => 62,
        b'/' | b'_' => 63,
        _ => return None,
    })
}

/// Unlike a strict decoder, takes mixed alphabets and stops anywhere.
fn decode(sextets: impl Iterator<Item = u8>, bytes: &mut Vec<u8>) {
    bytes.clear();
    let (mut bits, mut count) = (0_u32, 0);
    for sextet in sextets {
        (bits, count) = (bits << 6 | u32::from(sextet), count + 6);
        if count >= 8 {
            count -= 8;
            bytes.push((bits >> count) as u8);
        }
    }
}
