package controlplane

import (
	"context"
	"fmt"
	"os"
	"syscall"
)

// Snapshot copies etcd's data, for Restore.
func (c *ControlPlane) Snapshot() error {
	c.etcd.Signal(syscall.SIGSTOP)
	defer c.etcd.Signal(syscall.SIGCONT)
	return os.CopyFS(c.path("snapshot"), os.DirFS(c.path("etcd")))
}

// Restores counts the calls of Restore.
func (c *ControlPlane) Restores() int {
	return c.restores
}

// Restore starts the control plane again from the Snapshot, so resource versions go back.
func (c *ControlPlane) Restore(ctx context.Context) error {
	c.restores++
	c.controller.Kill()
	c.apiServer.Kill()
	c.etcd.Kill()
	if err := os.RemoveAll(c.path("etcd")); err != nil {
		return fmt.Errorf("removing etcd's data: %w", err)
	}
	if err := os.Rename(c.path("snapshot"), c.path("etcd")); err != nil {
		return fmt.Errorf("restoring etcd's data: %w", err)
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	return c.RestartControllerManager()
}
