package config

import (
	"strings"
	"testing"
)

func FuzzAnyValueSurvivesQuoting(f *testing.F) {
	for _, seed := range []string{"", `a "b" \ $c #d`, "A_B='\\\nC_D=\"", " '"} {
		f.Add(seed)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseEnvFile(text) // must not panic
		line := strings.NewReplacer("\n", "", "\x00", "").Replace(text)
		if values, err := parseEnvFile(`A="` + quote.Replace(line) + `"`); err != nil || values["A"] != line {
			t.Errorf("got %q and %v", values, err)
		}
	})
}
