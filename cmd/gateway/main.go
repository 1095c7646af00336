// Command gateway is Sluice, an IPFS HTTP gateway that verifies every block and
// finds out by itself how much its upstreams can take. Run "gateway help".
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/sluice-gateway/sluice/internal/config"
)

// version is set by the linker in a release.
var version string

const usage = `Sluice is an IPFS HTTP gateway that verifies every block.

Usage:
  gateway          serve, as the variables below say
  gateway demo     serve sample content from built-in upstreams
  gateway check    validate the settings and try each upstream; CIDs after it
                   try those that serve only what they pin
  gateway reload   have the gateway that runs here read its settings again
  gateway warm PATH...
                   have it fetch all that lies below each path into its caches
  gateway purge PATH...
                   have it erase all that lies below each path from its caches
  gateway health   exit with 0 if the gateway that runs here is ready
  gateway version  print the version
  gateway help     print this text

SIGHUP reloads. SIGUSR2 starts the binary anew and hands over to it. SIGTERM
drains and stops.

`

var commands = map[string]func(context.Context) error{
	"demo": runDemo, "check": check, "health": health, "reload": task, "warm": task, "purge": task,
	"version": printVersion, "--version": printVersion, "-version": printVersion,
	"help": printHelp, "-h": printHelp, "--help": printHelp, "-help": printHelp,
}

var needsPaths = map[string]bool{"warm": true, "purge": true}

func main() {
	command, args := serve, os.Args[1:]
	if len(args) > 0 {
		command = commands[args[0]]
	}
	if len(args) == 2 && (args[1] == "-h" || args[1] == "--help") {
		command = printHelp
	} else if command == nil || len(args) > 1 && args[0] != "check" && !needsPaths[args[0]] {
		fmt.Fprintf(os.Stderr, "gateway: unknown command %q; run `gateway help`\n", args)
		os.Exit(2)
	} else if len(args) == 1 && needsPaths[args[0]] {
		fmt.Fprintf(os.Stderr, "gateway: name at least one path, as in `gateway %s /ipfs/CID`\n", args[0])
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := command(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

func printHelp(context.Context) error {
	_, err := fmt.Print(usage, config.Help())
	return err
}

func printVersion(context.Context) error {
	_, err := fmt.Println("sluice", buildVersion())
	return err
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	} else if version == "" {
		return "dev"
	}
	return version
}
