package controlplane

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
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

// A Baseline is what a cluster held at one time, for Reset.
type Baseline struct {
	stored map[string]keyValue
	groups sets.Set[string]
}

// Baseline reads all that the cluster holds.
func (c *ControlPlane) Baseline(ctx context.Context) (*Baseline, error) {
	all, _, err := c.readRange(ctx, "{"+everyKey+"}")
	if err != nil {
		return nil, err
	}
	baseline := &Baseline{stored: map[string]keyValue{}}
	for _, entry := range all {
		baseline.stored[string(entry.Key)] = entry
	}
	baseline.groups, err = c.apiGroups()
	return baseline, err
}

// CanReset is false if the API server is stopped, or if Restore has taken the revisions back.
func (c *ControlPlane) CanReset() bool {
	return c.apiServer.Running() && c.restores == 0
}

// Reset undoes every write since the baseline, at a fraction of the cost of a new control plane.
// It writes to etcd, where no finalizer or webhook is in the way, and the API server follows
// through its watches. The controller manager is left stopped.
func (c *ControlPlane) Reset(ctx context.Context, baseline *Baseline) error {
	c.StopControllerManager()
	present, _, err := c.readRange(ctx, "{"+everyKey+`, "keys_only": true}`)
	if err != nil {
		return err
	}
	// Each write needs a revision of its own. A watch that breaks resumes after the last revision that it has seen.
	for _, write := range baseline.undo(present) {
		if err := c.writeEtcd(ctx, "kv/txn", map[string]any{"success": []operation{write}}); err != nil {
			return err
		}
	}
	return c.apiServer.Await(ctx, func(context.Context) error {
		groups, err := c.apiGroups()
		if err == nil && !groups.Equal(baseline.groups) {
			return fmt.Errorf("discovery differs in %s", sets.List(groups.SymmetricDifference(baseline.groups)))
		}
		return err
	})
}

// An operation is a part of an etcd transaction.
type operation map[string]map[string][]byte

// undo returns the operations that lead from the present keys back to the baseline.
func (b *Baseline) undo(present []keyValue) []operation {
	var operations []operation
	changed := maps.Clone(b.stored)
	for _, entry := range present {
		key := string(entry.Key)
		switch before, existed := b.stored[key]; {
		case !existed && strings.HasPrefix(key, "/registry/"):
			operations = append(operations, operation{"request_delete_range": {"key": entry.Key}})
		case before.Revision == entry.Revision || !strings.HasPrefix(key, "/registry/"):
			delete(changed, key)
		}
	}
	for _, entry := range changed {
		operations = append(operations, operation{"request_put": {"key": entry.Key, "value": entry.Value}})
	}
	return operations
}

func (c *ControlPlane) apiGroups() (sets.Set[string], error) {
	client, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return nil, fmt.Errorf("making a client: %w", err)
	}
	list, err := client.ServerGroups()
	if err != nil {
		return nil, fmt.Errorf("discovering the API groups: %w", err)
	}
	groups := sets.New[string]()
	for _, group := range list.Groups {
		groups.Insert(group.Name)
	}
	return groups, nil
}
