package testbed

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ipfs/go-cid"
)

// Kubo is an offline Kubo daemon. Its URL is that of its gateway.
type Kubo struct {
	*Process
	Repo string
}

// StartKubo makes a repository in dir, and runs the ipfs on PATH over it.
func StartKubo(dir string) (*Kubo, error) {
	k := &Kubo{Repo: filepath.Join(dir, "kubo")}
	addr := FreeAddr()
	for _, args := range [][]string{
		{"init", "--profile=test", "--empty-repo"},
		{"config", "Addresses.Gateway", "/ip4/" + strings.Replace(addr, ":", "/tcp/", 1)},
	} {
		if _, err := k.Run(args...); err != nil {
			return nil, err
		}
	}
	var err error
	k.Process, err = StartProcess(ProcessOptions{Path: "ipfs", Args: []string{"daemon", "--offline"}, Env: k.env(), Addr: addr})
	if err == nil {
		err = k.await(30*time.Second, func() bool { return strings.Contains(k.Output(), "Daemon is ready") })
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

func (k *Kubo) env() []string { return []string{"IPFS_PATH=" + k.Repo, "IPFS_TELEMETRY=off"} }

// Run runs an ipfs command on the repository, and returns its output, trimmed.
func (k *Kubo) Run(args ...string) (string, error) {
	out, err := run(k.env(), "ipfs", args...)
	return strings.TrimSpace(out), err
}

// Import copies the DAG under root into the repository.
func (k *Kubo) Import(content *Content, root cid.Cid) error {
	file, err := os.CreateTemp(filepath.Dir(k.Repo), "*.car")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := content.WriteCAR(file, root); err != nil {
		return err
	}
	_, err = k.Run("dag", "import", "--pin-roots=false", file.Name())
	return err
}

// run gives a command two minutes. An error holds what it printed to stderr.
func run(env []string, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 5*time.Second
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, &stderr)
	}
	return stdout.String(), nil
}
