package queue_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/queue"
)

func TestSettleFollowsTheRuleAsWorded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	limits := []int{driver.Exclusive, 2, 3, 5, driver.Shared, driver.Shared}
	var q queue.Queue
	var token uint64
	dead := map[*queue.Entry]bool{}
	for step := range 20_000 {
		switch n := len(q); {
		case random.IntN(12) >= n:
			q = append(q, &queue.Entry{Claim: driver.Claim{ID: strconv.Itoa(step), Limit: limits[random.IntN(len(limits))]}})
		case random.IntN(2) == 0:
			q.Remove(q[random.IntN(n)].ID)
		default:
			dead[q[random.IntN(n)]] = true
		}
		isDead := func(e *queue.Entry) bool { return dead[e] }
		live, before, lastToken := slices.DeleteFunc(slices.Clone(q), isDead), len(q), token
		changed := q.Settle(isDead, func(e *queue.Entry) { token++; e.Token = token }, nil)

		if !slices.Equal(live, slices.DeleteFunc(slices.Clone(q), isDead)) {
			t.Fatalf("step %d: the live claims changed", step)
		}
		if changed != (len(q) != before || token != lastToken) {
			t.Fatalf("step %d: Settle reported changed = %t", step, changed)
		}
		holders := 0
		for ahead, e := range live {
			smallest := slices.MinFunc(live[:ahead+1], func(a, b *queue.Entry) int { return a.Limit - b.Limit }).Limit
			if granted := e.Token != 0; granted != (ahead < smallest) {
				t.Fatalf("step %d: granted = %t with %d ahead and a smallest limit of %d", step, granted, ahead, smallest)
			} else if granted {
				holders++
			}
		}
		if len(q.Holders()) != holders {
			t.Fatalf("step %d: Holders = %d, want %d", step, len(q.Holders()), holders)
		}
	}
}
