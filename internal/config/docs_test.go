package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDocsTableMatchesTheParser(t *testing.T) {
	const path = "../../docs/settings.md"
	want := "| Variable | Default | Meaning |\n|---|---|---|\n"
	for name, v := range documented() {
		fallback := v.fallback
		if v.parsed {
			fallback = "`" + fallback + "`"
		}
		want += fmt.Sprintf("| `%s` | %s | %s |\n", name, fallback, strings.ReplaceAll(v.help, "*", `\*`))
	}
	doc := read(t, path)
	got := regexp.MustCompile(`\| Variable \| Default.*\n(\|.*\n)*`).FindString(doc)
	if *update {
		if err := os.WriteFile(path, []byte(strings.Replace(doc, got, want, 1)), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if got != want {
		t.Errorf("%s is out of date: run go test ./internal/config -update", path)
	}
}

func TestHelpGivesEveryVariableWithItsDefault(t *testing.T) {
	help := Help()
	for name, v := range documented() {
		if v.fallback == "" || v.help == "" || !strings.Contains(help, name+" (default: "+v.fallback+")\n") {
			t.Errorf("%s lacks a default, a meaning or its place in the help", name)
		}
	}
	for line := range strings.Lines(help) {
		if len(line) > helpWidth+1 {
			t.Errorf("line too long: %q", line)
		}
	}
}

func TestExampleEnvNamesEveryVariableAndLoads(t *testing.T) {
	example := read(t, "../../configs/example.env")
	for name, v := range documented() {
		line := strings.Replace(name, "<i>", "0", 1) + "="
		if v.parsed && !strings.HasPrefix(name, numberedPrefix) {
			line += v.fallback + "\n"
		}
		if !strings.Contains(example, line) {
			t.Errorf("example.env lacks %q", line)
		}
	}

	uncommented := strings.NewReplacer("#GATEWAY_", "GATEWAY_", "/etc/sluice/provider.headers", os.DevNull).Replace(example)
	for _, text := range []string{example, uncommented, strings.ReplaceAll(uncommented, "\n", "\r\n")} {
		cfg, warnings, err := Load(strings.Split(text, "\n"))
		if err != nil || warnings != nil || cfg.RequireSource() != nil {
			t.Errorf("error %v, warnings %q, source %v", err, warnings, cfg.RequireSource())
		}
	}
}
