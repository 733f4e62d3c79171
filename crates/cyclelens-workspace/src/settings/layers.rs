//! Reads settings from the project's file and from the editor.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::kinds::plain;
use super::{Description, Problem, Scope, Settings};

/// Both count. In the second, the settings are under `[tool.cyclelens]`.
pub const PROJECT_FILES: [&str; 2] = ["cyclelens.toml", "pyproject.toml"];

/// A key that is this many edits from a setting's, or fewer, is taken for a misspelling of it.
const NEAR: usize = 3;

impl Settings {
    /// Reads the user's own settings, and over them those of the workspace at `root`.
    pub fn of_project(root: &Path) -> (Settings, Vec<Problem>) {
        let (mut settings, mut problems) = (Settings::default(), Vec::new());
        if let Some(path) = dirs::config_dir().map(|folder| folder.join("cyclelens/config.toml")) {
            let origin = path.to_string_lossy();
            match read_toml(&path, &origin) {
                Ok(Some(file)) => problems.extend(settings.apply(&file, Scope::User, &origin)),
                Ok(None) => {}
                Err(problem) => problems.push(problem),
            }
        }
        problems.extend(ProjectFiles::read(root, &mut settings).problems);
        (settings, problems)
    }

    /// Takes over what `table` sets, and returns what is wrong with it. Keys may be nested or
    /// dotted, in camel, snake or kebab case.
    pub fn apply(&mut self, table: &Value, authority: Scope, origin: &str) -> Vec<Problem> {
        let mut layer = Layer::new(authority);
        layer.apply(self, origin, "", table);
        layer.problems
    }
}

/// What was found in the settings files of one folder.
pub(super) struct ProjectFiles {
    keys: Vec<&'static str>,
    pub(super) problems: Vec<Problem>,
}

impl ProjectFiles {
    /// Lays what the files set over `settings`.
    pub(super) fn read(folder: &Path, settings: &mut Settings) -> ProjectFiles {
        let mut layer = Layer::new(Scope::Project);
        for (name, is_own) in PROJECT_FILES.into_iter().zip([true, false]) {
            let mut file = match read_toml(&folder.join(name), name) {
                Ok(file) => file.unwrap_or_default(),
                Err(problem) => {
                    layer.problems.push(problem);
                    continue;
                }
            };
            let under_tool = file.pointer_mut("/tool/cyclelens").map(Value::take);
            if is_own {
                layer.apply(settings, name, "", &file);
            }
            match under_tool {
                Some(table) if table.is_object() => layer.apply(settings, name, "", &table),
                Some(_) => layer.problems.push(Problem::NotTable { origin: name.to_owned() }),
                None => {}
            }
        }
        ProjectFiles { keys: layer.given.into_keys().collect(), problems: layer.problems }
    }

    pub(super) fn sets(&self, key: &str) -> bool {
        self.keys.contains(&key)
    }
}

/// Settings of equal rank, while they are being read. None of them overrides another.
struct Layer {
    all: Vec<Description>,
    authority: Scope,
    /// The value of each setting so far, and where it was first given.
    given: BTreeMap<&'static str, (Value, String)>,
    problems: Vec<Problem>,
}

impl Layer {
    fn new(authority: Scope) -> Layer {
        Layer { all: Settings::describe(), authority, given: BTreeMap::new(), problems: Vec::new() }
    }

    fn apply(&mut self, settings: &mut Settings, source: &str, prefix: &str, table: &Value) {
        for (name, value) in table.as_object().into_iter().flatten().filter(|(_, v)| !v.is_null()) {
            let (key, origin) = (format!("{prefix}{name}"), source.to_owned());
            match self.all.iter().find(|setting| plain(setting.key) == plain(&key)) {
                Some(setting)
                    if setting.scope != Scope::Project && self.authority == Scope::Project =>
                {
                    self.problems.push(Problem::NotTrusted { origin, key });
                }
                Some(&Description { key: setting, .. }) => {
                    let (value, first) = match self.given.get(setting).cloned() {
                        None => (Some(value.clone()), format!("`{key}` in {origin}")),
                        Some((earlier, first)) => (joined(setting, earlier, value), first),
                    };
                    let Some(value) = value else {
                        self.problems.push(Problem::SetTwice { origin, key, first });
                        continue;
                    };
                    match settings.set(setting, &value) {
                        Ok(()) => drop(self.given.insert(setting, (value, first))),
                        Err(why) => {
                            self.problems.push(Problem::BadValue { origin, key, why: why.into() })
                        }
                    }
                }
                None if value.is_object() => {
                    self.apply(settings, source, &format!("{key}."), value)
                }
                // Lua sends an empty table as an empty list.
                None if value.as_array().is_some_and(Vec::is_empty) => {}
                None => {
                    let distance =
                        |known: &&str| strsim::damerau_levenshtein(&plain(known), &plain(&key));
                    let nearest = self.all.iter().map(|setting| setting.key).min_by_key(distance);
                    let nearest = nearest.filter(|nearest| distance(nearest) <= NEAR);
                    self.problems.push(Problem::UnknownKey { origin, key, nearest });
                }
            }
        }
    }
}

/// Joins two values of one setting, unless they contradict each other. All budgets count, and so do
/// all the entries of two tables.
fn joined(setting: &str, earlier: Value, later: &Value) -> Option<Value> {
    match (earlier, later) {
        (earlier, later) if earlier == *later => Some(earlier),
        (Value::Array(earlier), Value::Array(later)) if setting == "budgets" => {
            Some(earlier.into_iter().chain(later.iter().cloned()).collect())
        }
        (Value::Object(mut all), Value::Object(later)) => {
            let mut entries = later.iter();
            let agree = entries.all(|(key, it)| all.entry(key).or_insert_with(|| it.clone()) == it);
            agree.then_some(all.into())
        }
        _ => None,
    }
}

/// Returns nothing where there is no such file.
fn read_toml(path: &Path, origin: &str) -> Result<Option<Value>, Problem> {
    let is_broken_link = path.is_symlink() && !path.exists();
    if !path.is_file() && !is_broken_link {
        return Ok(None);
    }
    let bytes = std::fs::read(path)
        .map_err(|why| Problem::Unreadable { origin: origin.to_owned(), why })?;
    let (text, origin) = (cyclelens_text::decode(&bytes), origin.to_owned());
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Problem::NotText { origin });
    }
    toml::from_str(&text).map(Some).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        Problem::NotToml { origin, line, message: error.message().to_owned() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn project(name: &str, text: &str) -> (Settings, Vec<String>) {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join(name), text).unwrap();
        let (settings, problems) = Settings::of_project(root.path());
        (settings, problems.iter().map(Problem::to_string).collect())
    }

    #[test]
    fn the_editor_overrides_the_project() {
        let text = "\u{feff}[tool.cyclelens]\r\ntarget = 'v5e'\r\nthresholds.dma-wait = '20%'\r\nscripts = { 'lib/k.py' = 'run.py' }\r\n";
        let (mut settings, problems) = project("pyproject.toml", text);
        assert_eq!(
            (settings.target.0.as_ref().unwrap().name(), settings.dma_wait.0, problems),
            ("v5e", 0.2, vec![])
        );
        assert_eq!(settings.scripts["lib/k.py"], ["run.py"]);
        let editor = serde_json::json!({ "target": "v4", "python": null, "estimateOnSave": true });
        assert!(settings.apply(&editor, Scope::User, "editor").is_empty());
        assert_eq!(
            (
                settings.target.0.as_ref().unwrap().name(),
                settings.dma_wait.0,
                settings.estimate_on_save
            ),
            ("v4", 0.2, true)
        );
    }

    #[test]
    fn bad_settings_are_named_and_change_nothing() {
        let (settings, problems) = project(
            "cyclelens.toml",
            "estimate_on_save = true\ntraget = 'v4'\n[hints]\nfloor = 5\n",
        );
        assert_eq!(settings, Settings::default());
        assert!(problems[0].contains("only your own settings"), "{problems:?}");
        let says = |text: &str| problems.iter().any(|problem| problem.contains(text));
        assert!(says("`hints.floor` is ignored: expected a share from 0 to 1"));
        assert!(says("did you mean `target`?"));
        assert!(project("cyclelens.toml", "\ntarget = v4").1[0].contains("line 2"));
    }

    #[test]
    fn a_budget_cannot_choose_a_variant_by_number() {
        let problems = |variant: &str| {
            project("cyclelens.toml", &format!("[[budgets]]\nvariant = '{variant}'\nmaxCycles = 1"))
                .1
        };
        for variant in ["#2", "f32[8,512] #2", "grid 8 #13"] {
            assert!(problems(variant)[0].contains("variants are not numbered"), "{variant}");
        }
        for variant in ["layer #2", "f32[8,512] rank=2"] {
            assert_eq!(problems(variant), [""; 0]);
        }
    }
}
