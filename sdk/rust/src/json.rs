//! A JSON parser for settings, which the host has already encoded correctly.

/// Numbers and booleans are kept as text, and the setting's type decides how to
/// read it: YAML authors quote at random.
#[derive(Debug, PartialEq)]
pub enum Json {
    Null,
    Bare(String),
    Quoted(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

const MAX_DEPTH: u32 = 32;

pub fn parse(source: &str) -> Option<Json> {
    let mut parser = Parser(source);
    parser.value(0).filter(|_| parser.0.trim_ascii().is_empty())
}

struct Parser<'a>(&'a str);

impl Parser<'_> {
    /// Consumes a token if it comes next.
    fn take(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(token)?;
        Some(())
    }

    fn value(&mut self, depth: u32) -> Option<Json> {
        if depth > MAX_DEPTH {
            None
        } else if self.take("{").is_some() {
            self.items("}", |p| {
                p.take("\"")?;
                let key = p.string()?;
                p.take(":")?;
                Some((key, p.value(depth + 1)?))
            })
            .map(Json::Object)
        } else if self.take("[").is_some() {
            self.items("]", |p| p.value(depth + 1)).map(Json::List)
        } else if self.take("\"").is_some() {
            self.string().map(Json::Quoted)
        } else if self.take("null").is_some() {
            Some(Json::Null)
        } else {
            let source = self.0.trim_ascii_start();
            self.0 = source.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
            let word = &source[..source.len() - self.0.len()];
            (!word.is_empty()).then(|| Json::Bare(word.into()))
        }
    }

    fn items<T>(&mut self, closer: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while self.take(closer).is_none() {
            if !items.is_empty() {
                self.take(",")?;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Reads from after an opening quote to after the closing one.
    fn string(&mut self) -> Option<String> {
        // An escaped character may take two code units, so collect those.
        let mut units = Vec::new();
        loop {
            let c = match self.char()? {
                '"' => return Some(String::from_utf16_lossy(&units)),
                '\\' => match self.char()? {
                    'u' => {
                        let (hex, rest) = self.0.split_at_checked(4)?;
                        units.push(u16::from_str_radix(hex, 16).ok()?);
                        self.0 = rest;
                        continue;
                    }
                    'b' => '\x08',
                    'f' => '\x0c',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    c => c,
                },
                c => c,
            };
            units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
        }
    }

    fn char(&mut self) -> Option<char> {
        let c = self.0.chars().next()?;
        self.0 = &self.0[c.len_utf8()..];
        Some(c)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#" {"a": [1.5e3, true, null], "é\u00e9\ud83d\ude00\n\"": {}} "#;

    #[test]
    fn reads_nested_values_and_escapes() {
        let list = Json::List(vec![Json::Bare("1.5e3".into()), Json::Bare("true".into()), Json::Null]);
        let want = Json::Object(vec![("a".into(), list), ("éé\u{1f600}\n\"".into(), Json::Object(vec![]))]);
        assert_eq!(parse(SAMPLE), Some(want));
    }

    #[test]
    fn refuses_every_truncation() {
        for (end, _) in SAMPLE.trim_end().char_indices() {
            assert_eq!(parse(&SAMPLE[..end]), None, "{}", &SAMPLE[..end]);
        }
    }

    #[test]
    fn refuses_nesting_that_would_exhaust_the_stack() {
        assert_eq!(parse(&"[".repeat(1_000_000)), None);
    }
}
