package mysqlstore

import (
	"cmp"
	"context"
	"strconv"

	"github.com/holdfast-lock/holdfast/driver"
	"github.com/holdfast-lock/holdfast/internal/sqlstore"
)

// settings are server variables. One that the server does not have is empty.
type settings map[string]string

func (db *database) settings(ctx context.Context) (settings, error) {
	const query = `SHOW VARIABLES WHERE Variable_name IN ('version', 'autocommit', 'innodb_flush_log_at_trx_commit',
		'transaction_isolation', 'tx_isolation', 'max_allowed_packet', 'log_bin', 'sync_binlog', 'read_only', 'wsrep_on',
		'group_replication_single_primary_mode', 'rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')`
	s := settings{}
	var name, value string
	return s, each(ctx, db.pool, query, func() { s[name] = value }, &name, &value)
}

func (s settings) show(name string) string { return name + " is " + s[name] }

// essentials are the checks without which a store refuses to work. Unlike on
// PostgreSQL, a transaction cannot ask for more durability than the server gives.
func (s settings) essentials(allowUnflushed bool) (f sqlstore.Findings) {
	const flush = "innodb_flush_log_at_trx_commit"
	f.Add("durability", s.show(flush), !allowUnflushed && (s[flush] == "0" || s[flush] == "2"), driver.Unsafe,
		"a crash can admit a second holder, lose writes and repeat tokens",
		"set it to 1, or accept that with allow_unflushed=true in the URL or mysqlstore.AllowUnflushed")
	f.Add("autocommit", s.show("autocommit"), s["autocommit"] == "OFF", driver.Unsafe,
		"no grant would be committed", "add autocommit=1 to the pool's DSN")
	isolation := cmp.Or(s["transaction_isolation"], s["tx_isolation"])
	f.Add("isolation", "the isolation level is "+isolation, isolation == "READ-UNCOMMITTED", driver.Unsafe,
		"a client could believe a grant that is rolled back", "use any other level")
	return f
}

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) ([]driver.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.ValueTimeout)
	defer cancel()
	got, err := s.db.settings(ctx)
	if err != nil {
		return nil, err
	}
	f := got.essentials(false)
	f.Add("writable", got.show("read_only"), got["read_only"] != "OFF", driver.Warning,
		"ordinary accounts can take no lock here", "connect to the primary")
	f.Add("cluster", "locks need a single writing server", got["wsrep_on"] == "ON" || got["group_replication_single_primary_mode"] == "OFF",
		driver.Unsafe, "this is one of several, whose row locks and counters do not see each other", "send all clients to one server")
	if got["log_bin"] == "ON" {
		f.Add("binary log", got.show("sync_binlog"), got["sync_binlog"] != "1", driver.Warning,
			"after a power cut the server or its replicas can miss grants", "set it to 1")
		waits := got["rpl_semi_sync_master_enabled"] == "ON" || got["rpl_semi_sync_source_enabled"] == "ON" ||
			got["group_replication_single_primary_mode"] == "ON"
		f.Add("replication", "the binary log is on", !waits, driver.Warning,
			"commits wait for no replica, so promoting one can admit a second holder and repeat tokens",
			"if you fail over to replicas, turn semisynchronous replication on")
	}
	maxPacket, _ := strconv.Atoi(got["max_allowed_packet"])
	f.Add("values", got.show("max_allowed_packet"), maxPacket < driver.MaxValue, driver.Warning,
		"larger values are refused", "set it to 16M or more")
	f.AddPool(s.db.pool.Stats().MaxOpenConnections, "allow 4 connections or more")

	var engine string
	err = each(ctx, s.db.pool, "SELECT engine FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'holdfast'", func() {
		f.Add("table", "the table holdfast uses "+engine, engine != "InnoDB", driver.Unsafe,
			"locks need InnoDB's transactions", "ALTER TABLE holdfast ENGINE = InnoDB")
	}, &engine)
	return f, err
}
