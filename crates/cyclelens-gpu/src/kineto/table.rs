//! Numbers the things that a trace repeats, so that each is kept once.

use std::hash::Hash;
use std::ops::Index;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(super) struct Table<T> {
    numbers: FxHashMap<Rc<T>, u32>,
    values: Vec<Rc<T>>,
}

impl<T> Default for Table<T> {
    fn default() -> Table<T> {
        Table { numbers: FxHashMap::default(), values: Vec::new() }
    }
}

impl<T: Hash + Eq> Table<T> {
    pub(super) fn number(&mut self, value: T) -> u32 {
        if let Some(&number) = self.numbers.get(&value) {
            return number;
        }
        let (number, value) = (self.values.len() as u32, Rc::new(value));
        self.numbers.insert(value.clone(), number);
        self.values.push(value);
        number
    }

    /// Lists them in the order of their numbers.
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.values.iter().map(Rc::as_ref)
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = Rc<T>;

    fn index(&self, number: u32) -> &Rc<T> {
        &self.values[number as usize]
    }
}
