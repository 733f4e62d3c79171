//! Reads settings from the project's file and from the editor.

use std::path::Path;

use serde_json::Value;

use super::kinds::plain;
use super::{Description, Problem, Scope, Settings};

/// The first of these that has settings is used. In the second they are under `[tool.cyclelens]`.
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
        for (name, pointer) in PROJECT_FILES.into_iter().zip(["", "/tool/cyclelens"]) {
            match read_toml(&root.join(name), name) {
                Ok(Some(file)) => match file.pointer("/tool/cyclelens").or(file.pointer(pointer)) {
                    Some(table) => problems.extend(settings.apply(table, Scope::Project, name)),
                    None => continue,
                },
                Ok(None) => continue,
                Err(problem) => problems.push(problem),
            }
            break;
        }
        (settings, problems)
    }

    /// Takes over what `table` sets, and returns what is wrong with it. Keys may be nested or
    /// dotted, in camel, snake or kebab case.
    pub fn apply(&mut self, table: &Value, authority: Scope, origin: &str) -> Vec<Problem> {
        let mut layer =
            Layer { all: Settings::describe(), authority, origin, problems: Vec::new() };
        layer.apply(self, "", table);
        layer.problems
    }
}

/// One source of settings, while it is being read.
struct Layer<'a> {
    all: Vec<Description>,
    authority: Scope,
    origin: &'a str,
    problems: Vec<Problem>,
}

impl Layer<'_> {
    fn apply(&mut self, settings: &mut Settings, prefix: &str, table: &Value) {
        for (name, value) in table.as_object().into_iter().flatten().filter(|(_, v)| !v.is_null()) {
            let (key, origin) = (format!("{prefix}{name}"), self.origin.to_owned());
            match self.all.iter().find(|setting| plain(setting.key) == plain(&key)) {
                Some(setting)
                    if setting.scope != Scope::Project && self.authority == Scope::Project =>
                {
                    self.problems.push(Problem::NotTrusted { origin, key });
                }
                Some(setting) => {
                    if let Err(why) = settings.set(setting.key, value) {
                        self.problems.push(Problem::BadValue { origin, key, why: why.into() });
                    }
                }
                None if value.is_object() => self.apply(settings, &format!("{key}."), value),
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

/// Returns nothing where there is no such file.
fn read_toml(path: &Path, origin: &str) -> Result<Option<Value>, Problem> {
    let Some(Ok(bytes)) = path.is_file().then(|| std::fs::read(path)) else { return Ok(None) };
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
