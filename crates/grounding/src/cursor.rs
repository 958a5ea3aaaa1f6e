//! A place in a text. It sees every character in its plain form, so that the readers need know only that one.

/// The zeros of the Arabic, Persian, Devanagari, Bengali and Thai digits.
const ZEROS: [u32; 5] = [0x660, 0x6f0, 0x966, 0x9e6, 0xe50];
/// No gap inside one figure is wider, and no word that matters here is longer. They bound every look ahead.
const WIDEST_GAP: usize = 3;
const LONGEST_WORD: usize = 12;

/// Lower case for ASCII, and ASCII for full-width forms, spaces, the minus sign and other scripts' digits.
pub fn plain(c: char) -> char {
    let ascii = |code: u32| char::from_u32(code).unwrap_or(c).to_ascii_lowercase();
    match c {
        '\0'..='\x7f' => c.to_ascii_lowercase(),
        '！'..='～' => ascii(u32::from(c) - 0xfee0),
        '\u{a0}' | '\u{2009}' | '\u{202f}' | '\u{3000}' => ' ',
        '−' | '‐' | '‑' => '-',
        '\u{660}'..='\u{e59}' => {
            let digit = ZEROS.iter().find_map(|zero| u32::from(c).checked_sub(*zero).filter(|digit| *digit < 10));
            digit.map_or(c, |digit| ascii(0x30 + digit))
        }
        _ => c,
    }
}

/// Whether `c` is of a script in which a word need not end at a space.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e01}'..='\u{e4e}' | '\u{e80}'..='\u{109f}' | '\u{1100}'..='\u{11ff}' | '\u{1780}'..='\u{17d3}'
        | '〇' | '\u{3040}'..='\u{30fa}' | '\u{30fc}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}'
        | '\u{20000}'..='\u{323af}')
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn rest(self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn written(self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn next(self) -> Option<(char, Self)> {
        self.written().map(|c| (plain(c), Self { at: self.at + c.len_utf8(), ..self }))
    }

    pub fn back(self) -> Option<(char, Self)> {
        self.text[..self.at].chars().next_back().map(|c| (plain(c), Self { at: self.at - c.len_utf8(), ..self }))
    }

    pub fn sees(self, test: impl Fn(char) -> bool) -> bool {
        self.next().is_some_and(|(c, _)| test(c))
    }

    pub fn sees_digit(self) -> bool {
        self.sees(|c| c.is_ascii_digit())
    }

    pub fn follows(self, test: impl Fn(char) -> bool) -> bool {
        self.back().is_some_and(|(c, _)| test(c))
    }

    /// Past one of these characters.
    pub fn one_of(self, characters: &str) -> Option<Self> {
        self.next().filter(|(c, _)| characters.contains(*c)).map(|(_, after)| after)
    }

    /// Past one of these characters, if one is there.
    pub fn maybe(self, characters: &str) -> Self {
        self.one_of(characters).unwrap_or(self)
    }

    /// Past the first of these that is there, and not as the start of a longer word.
    pub fn any(self, literals: &[&str]) -> Option<Self> {
        literals.iter().find_map(|literal| {
            let after =
                literal.chars().try_fold(self, |at, wanted| Some(at.next().filter(|(c, _)| *c == wanted)?.1))?;
            (!after.splits_word()).then_some(after)
        })
    }

    /// Back before the first of these that ends here, and not as the end of a longer word.
    pub fn behind(self, literals: &[&str]) -> Option<Self> {
        literals.iter().find_map(|literal| {
            let before =
                literal.chars().try_rfold(self, |at, wanted| Some(at.back().filter(|(c, _)| *c == wanted)?.1))?;
            (!before.splits_word()).then_some(before)
        })
    }

    fn splits_word(self) -> bool {
        self.follows(|c| c.is_ascii_lowercase()) && self.sees(|c| c.is_ascii_lowercase())
    }

    pub fn skip(mut self, test: impl Fn(char) -> bool) -> Self {
        while let Some((_, after)) = self.next().filter(|(c, _)| test(*c)) {
            self = after;
        }
        self
    }

    /// Past a few spaces, if there are any.
    pub fn gap(self) -> Self {
        (0..WIDEST_GAP).fold(self, |at, _| at.maybe(" "))
    }

    pub fn gap_behind(self) -> Self {
        (0..WIDEST_GAP).fold(self, |at, _| at.behind(&[" "]).unwrap_or(at))
    }

    /// A whole run of digits, if its length is in this range, which ends below ten.
    pub fn digits(mut self, lengths: std::ops::RangeInclusive<usize>) -> Option<(u32, Self)> {
        let (mut value, mut length) = (0, 0);
        while let Some((digit, after)) = self.next().and_then(|(c, after)| Some((c.to_digit(10)?, after))) {
            if length == *lengths.end() {
                return None;
            }
            (value, length, self) = (value * 10 + digit, length + 1, after);
        }
        lengths.contains(&length).then_some((value, self))
    }

    /// What `meaning` makes of the English word here, in lower case.
    pub fn word<T>(self, meaning: impl Fn(&str) -> Option<T>) -> Option<(T, Self)> {
        let (mut letters, mut length) = ([0; LONGEST_WORD], 0);
        for byte in self.rest().bytes().take_while(u8::is_ascii_alphabetic) {
            *letters.get_mut(length)? = byte.to_ascii_lowercase();
            length += 1;
        }
        let value = meaning(str::from_utf8(&letters[..length]).ok()?)?;
        Some((value, Self { at: self.at + length, ..self }))
    }
}
