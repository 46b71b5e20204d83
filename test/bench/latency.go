package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"sexton.dev/sexton/test/harness"
)

// A lane is one sort of create in one namespace. The namespace decides which webhook sees it, if any.
type lane struct {
	client *harness.Client
	build  func(name string) *harness.Object
	// check is true of an object that went the lane's way. Webhooks fail open, and a failure would look fast.
	check func(*harness.Object) bool
	// webhook is nil in a lane without one.
	webhook process

	made             int
	single, parallel samples
	// cpu is the webhook's, during the parallel samples.
	cpu time.Duration
}

func (c *cluster) sample(l *lane, serial int) time.Duration {
	object := l.build(fmt.Sprint(serial))
	took := timed(func() { c.must(l.client.API.Create(c.Context(), object), "creating "+harness.Describe(object)) })
	if !l.check(object) {
		c.Fatalf("%s was not admitted as expected: %v", harness.Describe(object), object.Object["metadata"])
	}
	return took
}

// shuffled keeps one lane's after-effects, such as watch events, from always falling on the same other lane.
func shuffled(lanes []*lane) []*lane {
	rand.Shuffle(len(lanes), func(i, j int) { lanes[i], lanes[j] = lanes[j], lanes[i] })
	return lanes
}

// interleave takes single samples, one from each lane in turn, so that noise falls on all alike.
func (c *cluster) interleave(lanes ...*lane) {
	const warmUp = 50
	for round := range warmUp + c.scaled(1500) {
		for _, l := range shuffled(lanes) {
			took := c.sample(l, l.made)
			l.made++
			if round >= warmUp {
				l.single = append(l.single, took)
			}
		}
	}
}

// crowd takes samples from all clients at once, in bursts that go to each lane in turn.
func (c *cluster) crowd(lanes ...*lane) {
	const bursts = 4
	for range bursts {
		for _, l := range shuffled(lanes) {
			burst := make(samples, c.scaled(500))
			if l.webhook != nil {
				l.cpu -= c.usage(l.webhook).cpu
			}
			c.each(len(burst), func(i int) { burst[i] = c.sample(l, l.made+i) })
			if l.webhook != nil {
				l.cpu += c.usage(l.webhook).cpu
			}
			l.made += len(burst)
			l.parallel = append(l.parallel, burst...)
		}
	}
}

func measureLatency(b *bench) {
	c := b.newCluster()
	c.startCollector()
	c.startSexton()
	plain, optedIn := c.PlainNamespace("plain"), c.Namespace("opted-in")
	parent := c.Create(newOwner(c.kind, optedIn, "parent"))
	baseline := c.startFixedWebhook(parent)
	b.awaitQuietMachine()

	b.progress("creating owners")
	owners := func(namespace string, webhook process, check func(*harness.Object) bool) *lane {
		return &lane{client: c.Client, webhook: webhook, check: check,
			build: func(name string) *harness.Object { return newOwner(c.kind, namespace, "cache"+name) }}
	}
	c.compareWebhooks("Creating an owner", 1.1,
		owners(plain, nil, unmarked),
		owners(fixedNamespace, baseline, hasFinalizer),
		owners(optedIn, c.Sexton, harness.Held))

	b.progress("creating dependents")
	dependents := func(namespace string, webhook process, check func(*harness.Object) bool) *lane {
		return &lane{client: c.operator.Client, webhook: webhook, check: check,
			build: func(name string) *harness.Object { return newConfigMap(namespace, parent.GetName()+"-"+name) }}
	}
	linked := func(object *harness.Object) bool { return harness.References(object, parent) }
	c.compareWebhooks("Creating a dependent linked by rule", 1.1,
		dependents(plain, nil, unmarked),
		dependents(readingNamespace, baseline, hasFinalizer),
		dependents(optedIn, c.Sexton, linked))

	b.progress("creating unrelated objects")
	b.section("An unrelated create in an opted-in namespace")
	without, with := c.unrelated(plain), c.unrelated(optedIn)
	admissions := func() float64 { return c.Metrics().Sum("sexton_admission_requests_total") }
	before := admissions()
	c.interleave(without, with)
	c.crowd(without, with)
	calls := int(admissions() - before)
	b.add(atMost(1.1, "Median", without.single.median(), with.single.median(), millis))
	b.addTails(without, with)
	b.add(row{
		measure: "Calls to Sexton",
		result:  count(calls) + " in " + count(with.made),
		target:  "none",
		reached: calls == 0,
	})
}

func unmarked(object *harness.Object) bool {
	return !hasFinalizer(object) && len(object.GetOwnerReferences()) == 0
}

// unrelated creates objects of a watched kind that show no evidence.
func (c *cluster) unrelated(namespace string) *lane {
	return &lane{client: c.Client, check: unmarked,
		build: func(name string) *harness.Object { return newConfigMap(namespace, "unrelated"+name) }}
}

func (c *cluster) compareWebhooks(title string, limit float64, none, fixed, sexton *lane) {
	spent := c.costOf(func() {
		c.interleave(none, fixed, sexton)
		c.crowd(none, fixed, sexton)
	})
	bare := none.single.median()
	c.section("%s", title)
	added := func(l *lane) time.Duration { return l.single.median() - bare }
	c.add(atMost(limit, "Added to the median of "+millis(bare), added(fixed), added(sexton), millis))
	c.addTails(fixed, sexton)
	cpu := func(l *lane) string { return millis(l.cpu / time.Duration(len(l.parallel))) }
	c.add(row{
		measure:  "CPU time, API calls",
		baseline: cpu(fixed),
		result:   cpu(sexton) + ", " + decimal(spent.calls/float64(sexton.made)),
	})
}

func (b *bench) addTails(baseline, sexton *lane) {
	b.add(row{
		measure:  "p99",
		baseline: millis(baseline.single.percentile(99)),
		result:   millis(sexton.single.percentile(99)),
	})
	both := func(l *lane) string { return millis(l.parallel.median()) + ", " + millis(l.parallel.percentile(99)) }
	b.add(row{
		measure:  fmt.Sprintf("With %d clients: median, p99", clients),
		baseline: both(baseline),
		result:   both(sexton),
	})
}
