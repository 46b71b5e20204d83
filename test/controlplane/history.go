package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Change is one write to etcd.
type Change struct {
	// Key is the object's, without /registry/: "configmaps/shop/settings".
	Key string
	// Revision is the resourceVersion that a watch shows for the write.
	Revision int64
	// Stored is the object after the write, and then the object before it, as etcd holds them.
	Stored []byte
}

// These are the parts of etcd's JSON API that ChangesSince reads.
type (
	keyValue struct {
		Key      []byte `json:"key"`
		Value    []byte `json:"value"`
		Revision int64  `json:"mod_revision,string"`
	}
	watchResult struct {
		Compacted int64 `json:"compact_revision,string"`
		Events    []struct {
			After  keyValue `json:"kv"`
			Before keyValue `json:"prev_kv"`
		} `json:"events"`
	}
)

func (c *ControlPlane) latestRevision(ctx context.Context) (int64, error) {
	body, err := c.askEtcd(ctx, "kv/range", `{"key": "AA=="}`)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	var answer struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
	}
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return 0, fmt.Errorf("reading etcd's revision: %w", err)
	}
	return answer.Header.Revision, nil
}

// ChangesSince returns every write after a revision that is not yet compacted,
// up to the present. The API server cannot tell that much: it orders writes
// only within a resource, and does not say at which version an object went.
func (c *ControlPlane) ChangesSince(ctx context.Context, revision int64) ([]Change, error) {
	latest, err := c.latestRevision(ctx)
	if err != nil || latest <= revision {
		return nil, err
	}
	const everyKey = `"key": "AA==", "range_end": "AA=="`
	// Without fragments, a few large objects make a message that etcd's JSON API drops.
	question := fmt.Sprintf(`{"create_request": {%s, "start_revision": %d, "prev_kv": true, "fragment": true}}`, everyKey, revision+1)
	body, err := c.askEtcd(ctx, "watch", question)
	if err != nil {
		return nil, err
	}
	defer body.Close()

	var changes []Change
	for stream := json.NewDecoder(body); revision < latest; {
		var message struct {
			Result watchResult `json:"result"`
		}
		if err := stream.Decode(&message); err != nil {
			return nil, fmt.Errorf("reading etcd's history: %w", err)
		}
		if compacted := message.Result.Compacted; compacted > 0 {
			return c.ChangesSince(ctx, compacted)
		}
		for _, event := range message.Result.Events {
			revision = event.After.Revision
			changes = append(changes, Change{
				Key:      strings.TrimPrefix(string(event.After.Key), "/registry/"),
				Revision: revision,
				Stored:   slices.Concat(event.After.Value, event.Before.Value),
			})
		}
	}
	return changes, nil
}

func (c *ControlPlane) askEtcd(ctx context.Context, call, question string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.etcdURL+"/v3/"+call, strings.NewReader(question))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("asking etcd: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, fmt.Errorf("etcd answers %s to %s", response.Status, call)
	}
	return response.Body, nil
}
