package testbed

import (
	"cmp"
	"fmt"
	"os"
	"time"
)

// ChromiumOptions say how to look at a page.
type ChromiumOptions struct {
	// Wait is how long scripts may run first, in the browser's virtual time,
	// which stands still during requests; 5 s if zero.
	Wait time.Duration
	// Screenshot, if set, is the path of a PNG to write.
	Screenshot    string
	Width, Height int      // 1280 by 800 if zero
	Flags         []string // further ones
}

// Chromium loads a URL in the chromium on PATH, and returns the page's DOM.
func Chromium(url string, options ChromiumOptions) (string, error) {
	profile, err := os.MkdirTemp("", "chromium")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(profile)
	args := append([]string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--user-data-dir=" + profile, "--dump-dom",
		fmt.Sprintf("--virtual-time-budget=%d", cmp.Or(options.Wait, 5*time.Second).Milliseconds()),
		fmt.Sprintf("--window-size=%d,%d", cmp.Or(options.Width, 1280), cmp.Or(options.Height, 800)),
	}, options.Flags...)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it refuses to start as root otherwise
	}
	if options.Screenshot != "" {
		args = append(args, "--screenshot="+options.Screenshot)
	}
	return run(nil, "chromium", append(args, url)...)
}
