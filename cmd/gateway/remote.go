package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/sluice-gateway/sluice/internal/admin"
	"github.com/sluice-gateway/sluice/internal/config"
)

// These commands call the gateway that runs with the same settings.

// health is for a container's health check, where there is no curl.
func health(ctx context.Context) error {
	address, _, err := config.NewSource(os.Environ()).Admin()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err = admin.Client{Address: address}.Call(ctx, http.MethodGet, "/readyz")
	return err
}

// task has the gateway do the task that the command is named for, and waits.
func task(ctx context.Context) error {
	address, token, err := config.NewSource(os.Environ()).Admin()
	if err != nil {
		return err
	}
	client := admin.Client{Address: address, Progress: func(text string) { fmt.Fprintln(os.Stderr, text) }}
	if client.Token, err = token.Read(); err != nil {
		return err
	}
	report, err := client.Call(ctx, http.MethodPost, "/"+os.Args[1], os.Args[2:]...)
	if err == nil {
		_, err = fmt.Println(report)
	}
	return err
}
