use super::*;

const SCRIPT: &str = r#"import jax, os
from sizes import BLOCK, spare
jax.config.update("jax_default_matmul_precision", "default")
os.environ["FLAGS"] = "a"
options.unroll = 2
OTHER = 1
def helper(x, scale=BLOCK):
    return x * 2
@jax.jit
def kernel(x_ref):
    """Doubles."""
    x_ref[...] = helper(BLOCK)
@jax.jit
def unrelated():
    return OTHER
@register
def plugin():
    return 3
class Unused:
    def method(self):
        return 4
launch(kernel)
"#;
const SIZES: &str = r#"BASE = 64
BLOCK = 2 * BASE
UNUSED = 0
tune(5)
def spare():
    return 6
def timed(start=now(7)):
    return 8
if __name__ == "__main__":
    spare(9)
"#;
const HELPER: &str = "def helper(x, scale=BLOCK):\n    return x * 2\n";

/// Whether it counts that the one file which holds `from` has `to` in its place.
#[track_caller]
fn changes_in(script: &str, from: &str, to: &str) -> bool {
    changes_by(script, |text| text.replacen(from, to, 1))
}

#[track_caller]
fn changes_by(script: &str, edit: impl Fn(&str) -> String) -> bool {
    let files = [("k.py", script), ("sizes.py", SIZES)];
    let texts = Texts::from(files.map(|(path, text)| (path.to_owned(), Text::new(text).into())));
    let (path, text) = files.into_iter().find(|(_, text)| edit(text) != *text).unwrap();
    let dependencies = Dependencies::of(&texts, [("k.py", 12)].into_iter(), Some("k.py"));
    dependencies.changed_in(path, &Text::new(&edit(text)))
}

#[test]
fn whatever_ran_counts() {
    for (from, to) in [
        ("\"default\"", "\"highest\""),
        ("\"a\"", "\"b\""),
        ("unroll = 2", "unroll = 4"),
        ("import jax, os", "import jax, os, patches"),
        ("@jax.jit\ndef kernel", "def kernel"),
        ("x * 2", "x * 3"),
        ("    x_ref[...]", "x_ref[...]"),
        ("OTHER = 1", "BLOCK = 1"),
        ("OTHER = 1", "OTHER = configure()"),
        ("return 3", "return 30"),
        ("launch(kernel)", "def helper(x): pass\nlaunch(kernel)"),
        ("64", "128"),
        ("tune(5)", ""),
        ("now(7)", "now(70)"),
    ] {
        assert!(changes_in(SCRIPT, from, to), "{to}");
    }
}

#[test]
fn comments_formatting_and_code_out_of_reach_do_not() {
    for (from, to) in [
        ("x * 2", "(\n  x\n  * 2  # why\n)"),
        ("\"\"\"Doubles.\"\"\"", "# No docstring."),
        ("import jax", "'''About.'''\nimport jax"),
        ("\"default\")", "'default',\n)"),
        ("    return x", "\treturn x"),
        ("OTHER = 1", "OTHER = 2"),
        ("return OTHER", "return jax.config.update()"),
        ("return 4", "return 40"),
        ("launch(", "def copy(x_ref):\n    x_ref[...] = helper(BLOCK)\nlaunch("),
        ("UNUSED = 0", ""),
        ("return 6", "return 60"),
        ("return 8", "return 80"),
        ("spare(9)", "spare(90)"),
    ] {
        assert!(!changes_in(SCRIPT, from, to), "{to}");
    }
}

#[test]
fn a_function_may_move_unless_that_changes_what_it_sees_or_who_sees_it() {
    let moved_above = |line: &str| {
        changes_by(SCRIPT, |text| {
            format!("{text}# end").replace(HELPER, "").replacen(line, &[HELPER, line].concat(), 1)
        })
    };
    assert!(!moved_above("launch("));
    assert!(!moved_above("OTHER = 1"));
    assert!(moved_above("from sizes"));
    assert!(moved_above("# end"));
}

#[test]
fn a_function_can_be_reached_without_its_name_standing_in_the_code() {
    for call in [
        "getattr(sizes, 'spare')()",
        "getattr(sizes, argv[1])()",
        "globals()[argv[1]]()",
        "print(f'{spare()} rows')",
        "from sizes import spare as other\nother()",
    ] {
        assert!(changes_in(&format!("{SCRIPT}{call}\n"), "return 6", "return 60"), "{call}");
    }
    assert!(!changes_in(&format!("{SCRIPT}getattr(a, 'b')\n"), "return 6", "return 60"));
}

#[test]
fn under_a_test_runner_every_test_has_run() {
    let tests = SCRIPT.replace("unrelated", "test_other");
    assert!(!changes_in(&tests, "return OTHER", "return 0"));
    assert!(changes_in(&tests.replace("def kernel", "def test_it"), "return OTHER", "return 0"));
}

#[test]
fn a_test_counts_whatever_kind_of_test_launched_the_kernel() {
    let tests = SCRIPT.replace("unrelated", "test_other");
    for head in ["@parametrize\ndef test_it", "class Suite(TestCase):\n  def test_it"] {
        let tests = tests.replace("@jax.jit\ndef kernel", head);
        assert!(changes_in(&tests, "return OTHER", "return 0"), "{head}");
    }
}

#[test]
fn what_a_test_runner_calls_for_a_whole_module_counts() {
    for name in ["setUpModule", "tearDownModule", "load_tests", "setup_module"] {
        assert!(changes_in(&SCRIPT.replace("unrelated", name), "return OTHER", "return 0"));
    }
}

#[test]
fn all_counts_in_a_file_that_is_run_and_not_imported() {
    let run = |how: &str| SCRIPT.replace("from sizes import BLOCK, spare", how);
    assert!(changes_in(&run("call([python, 'sizes.py'])"), "spare(9)", "spare(90)"));
    assert!(changes_in(&run("options = run_path(argv[1])"), "UNUSED = 0", "UNUSED = 1"));
}
