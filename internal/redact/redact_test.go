package redact

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// In each case "¦" parts the arguments, and what must go stands between « and ».
func parseCase(c string) (input, want []string) {
	var in, out strings.Builder
	for i, part := range strings.Split(strings.ReplaceAll(c, "»", "«"), "«") {
		if in.WriteString(part); i%2 == 1 {
			part = Mark
		}
		out.WriteString(part)
	}
	return strings.Split(in.String(), "¦"), strings.Split(out.String(), "¦")
}

func checkCases(t *testing.T, clean func([]string) ([]string, int), cases []string) {
	t.Helper()
	for _, c := range cases {
		input, want := parseCase(c)
		if got, marks := clean(input); !slices.Equal(got, want) || marks != strings.Count(c, "«") {
			t.Errorf("%s: got %q with %d marks", c, got, marks)
		}
	}
}

func checkTexts(t *testing.T, clean func(string) string, cases ...string) {
	t.Helper()
	for _, c := range cases {
		if input, want := parseCase(c); clean(input[0]) != want[0] {
			t.Errorf("%s: got %q", c, clean(input[0]))
		}
	}
}

var everyday = []string{
	"", "python3¦/srv/shop/manage.py¦--config¦/etc/shop.toml¦--port¦8080¦--verbose", "python3¦manage.py¦runserver¦0.0.0.0:8000",
	"/usr/bin/python3.11¦-u¦-m¦shop.tasks", "python¦/tmp/tmpa1b2x_9q/job.py", "gunicorn¦-w¦4¦-b¦:8000¦shop.wsgi:application",
	"java¦-Xmx512m¦-Xss1m¦-XX:+UseG1GC¦-XX:MaxRAMPercentage=75.0¦-XX:+HeapDumpOnOutOfMemoryError¦-Djava.awt.headless=true¦" +
		"-cp¦/opt/kafka/libs/*:lib/log4j2-core-2.17.jar¦org.apache.zookeeper.server.quorum.QuorumPeerMain",
	"java¦-javaagent:/opt/jmx.jar¦-Dfile.encoding=UTF-8¦-jar¦app.jar", "java¦Main", "node¦--max-old-space-size=4096¦dist/index.js", "bundle¦exec¦puma¦-C¦config/puma.rb",
	"git¦fetch¦origin", "docker¦compose¦up¦-d", "kubectl¦get¦pods", "tar¦-xzvf¦./backup.tar.gz", "make¦-j8", "sleep¦infinity",
	"tar¦cf¦x", "sudo¦/bin/tar¦xzvpSf¦backup¦-C¦data", "sh¦-c¦tar czf - src | ssh db1", "jar¦cvfm¦app.jar", "ar¦rcsD¦libshop.a", "ps¦auxwwf",
	"ssh¦-p¦22¦bob@db1.example.com", "psql¦-h¦db1¦-p¦5432¦--no-password", "etcd¦--peers=10.0.0.1:2380,[fe80::1]:2380",
	"prometheus¦-log.level=debug¦--storage.tsdb.retention.time=15d", "app¦--password-file=/etc/pw¦--key¦/etc/tls.key¦--bypass=1",
	"app¦--password¦--verbose", "app¦/home/zoë/My Documents/a.txt¦¦-¦--", "dockerd¦-H¦unix:///run/docker.sock", "curl¦https://example.org:8443/",
	"nginx: worker process", "redis-server *:6379", "puma 6.4.0 (tcp://0.0.0.0:3000) [app]", "-bash", "env¦PORT=80¦HOME=/srv¦./run",
	"sh¦-ec¦cd /srv && ./backup.sh | gzip > /mnt/a.gz; sleep 5",
}

func TestArgumentsKeepWhatIsHarmless(t *testing.T) { checkCases(t, Arguments, everyday) }

func TestArgumentsKeepNothingElse(t *testing.T) {
	checkCases(t, Arguments, []string{
		"unlock¦«hunter2»", "unlock¦«correcthorse»", "unlock¦«open the server now»", "unlock¦«correct.horse»¦«482913»", "app¦-k¦«x»¦-x«swordfish»",
		"app¦--colour=«teal»", "env¦STRIPE=«sk_live»¦billing", "app¦«/wJalrXUtnFEMI/K7MDENG/bPxRfiCY»", "app¦«c2VjcmV0cw==»¦«scott/tiger»",
		"app¦/hooks/«Zq7madeUpXw9»/run", "app¦«--Zq7madeUpXw9»", "app¦«0f8fad5b-d9cb-469f-a165-70867728950e»", "app¦«bob:hunter@db.example.com»",
		"curl¦https://example.com/«a/b?c=d»", "psql¦postgres://«u:p»@db/app", "psql¦postgres://«u:p@ss/w»@db:5432/app?«sslkey=x»",
		"curl¦https://«example.com/?to=a@hunter2»", "curl¦-H¦«X-Vault: 1»", "psql¦-c¦«SELECT 1»", "python3¦-c¦«print(1)»",
		"sh¦-c¦echo «hunter2» | app login", "sh¦-c¦app '«two words»'", "worker: «alice» idle in transaction",
		"java¦«TKVPVZXW»", "sh¦«S/Pj+252J»", "app¦«cf»", "tar¦cf¦x¦«xzvpSf»", "tar¦«Zq7madeUpXw9»", "tar¦cf¦x¦--passphrase¦«abc»",
		// These would be harmless anywhere else.
		"app¦--pin¦«1234»", "app¦--password=«/etc/x»", "mysql¦-p«1234»", "docker¦login¦-p¦«server»", "curl¦-su¦«bob:1234»", "etcdctl¦--user¦«bob:1234»",
		"sh¦-c¦redis-cli -a «1234» ping", "app¦config¦set¦«password»¦«8080»",
	})
}

func TestFullArgumentsLoseOnlyKnownForms(t *testing.T) {
	checkCases(t, FullArguments, everyday)
	checkCases(t, FullArguments, []string{
		"app¦frobnicate¦--colour=teal¦--user¦bob", "psql¦-c¦SELECT a FROM b WHERE c = 'd'", "mysql¦-p¦db", "git¦clone¦ssh://git@example.org/a.git",
		"app¦--password=«a b c»", "app¦-token¦«-x»", "app¦--db-pass¦«x»", "app¦--apiKey¦«x»", "app¦--key=«x»", "java¦-Dspring.datasource.password=«x»",
		"env¦AWS_SECRET_ACCESS_KEY=«x»¦SSHPASS=«x»¦DBPASS=«x»¦SECRET_KEY_BASE=«x»¦STRIPE_KEY=«x»", "redis-server¦--requirepass¦«x»",
		"psql¦postgres://u:«p@ss/w»@db/app", "redis-cli¦-u¦redis://:«x»@cache", "git¦clone¦https://«x»@example.org/a.git",
		"curl¦https://example.org/?a=1&access_token=«x»&b=2", "curl¦-H¦Authorization: «Bearer x»", "curl¦-H¦X-Api-Key: «x»", "curl¦--user=«bob:x»",
		"psql¦host=db password=«x» user=bob", "psql¦host=db password = «x»", "app¦--dsn=bob:«x»@tcp(db:3306)/app", "app¦Server=db;Pwd=«x»;Uid=bob",
		`app¦{"password" : «"x y"»}`, `sh¦-c¦curl -d "{\"password\":«\"x\"»}" h`, "worker --secret=«x» --queue=mail",
		"sh¦-c¦set -e\nmysql -uroot -p«x» db", "sh¦-c¦n=$(mysql -p«x» -e 'select 1')", "sh¦-c¦zcat a|mysql -p«x»", `sh¦-c¦ssh db1 "mysql -p«x» db"`,
		"sh¦-c¦app --token \\\n  «x»", "sh¦-c¦curl \\\n\t-u «bob:x» h", "sh¦-c¦sshpass -p  '«two x»' ssh db1", "sh¦-c¦PGPASSWORD=«x» psql",
		"curl¦-su¦«bob:x»", "wget¦--header=Authorization: «Bearer x»", "ldapsearch¦-xw¦«x»", "curl¦-T¦/backup/mysql.sql¦-u¦«bob:x»", "curl¦-b¦«sid=x»",
		"docker¦run¦-e¦DB_PASSWORD=«a&x»", "docker¦run¦--env=DB_PASSWORD=«a;x»", "podman¦login¦-p¦«x»", "sqlplus¦scott/«x»@orcl",
		"java¦-Durl=jdbc:oracle:thin:scott/«x»@db1:1521/orcl", "smbclient¦-U¦«bob%x»", "curl¦--oauth2-bearer¦«x»", "openssl¦rsa¦-passin¦«pass:x»",
		"psql¦-c¦ALTER USER app PASSWORD «'x'»", "redis-cli¦-h¦mongo1¦-a¦«x»",
	})
}

func TestMounts(t *testing.T) {
	checkTexts(t, MountSource, "", "tmpfs", "/dev/mapper/luks-0f8fad5b-d9cb-469f-a165-70867728950e", "rpool/ROOT/ubuntu", "nas:/export/home",
		"bob@db1:/srv", "bob@db1:", "//files/share", "10.0.0.1:6789,10.0.0.2:6789:/", "[fe80::1]:/a", "https://«u:p»@example.com/«dav?sig=1»",
		"«:s3,secret_access_key=x:bucket»", "«Zq7madeUpXw9»", "bob:«pw@db1:/srv»", "«//bob:pw@files/share»", "nas:/export/«Zq7madeUpXw9»")
	checkTexts(t, MountOptions, "rw,size=12345678k,mode=755,errors=remount-ro,cpu,cpuacct", "vers=4.2,addr=10.0.0.1,lowerdir=/a/b:/c/d",
		"rw,password=«1234»,x=«Zq7madeUpXw9»,«Zq7madeUpXw9»,url=https://example.com/«a»")
}

func TestTexts(t *testing.T) {
	checkTexts(t, Text, "INFO: task kworker/u4:2:812 blocked for more than 120 seconds.", "Größe über 90% on db1!",
		"I/O error, dev nvme0n1, sector 123456789 op 0x0:(READ) flags 0x80700 phys_seg 1 prio class 2",
		"oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/system.slice/docker-"+strings.Repeat("0f", 32)+".scope,task=java",
		"see https://wiki.example.com/«a?b=c», or use «Zq7madeUpXw9» or «p@$$w0rd»", "run mysql -p«x» with token=«y»", "key «"+strings.Repeat("0f", 32)+"»")
	checkTexts(t, Message, `Put "https://«u:p»@s3.example.com/«a?X-Amz-Signature=1»": EOF`, "path=/v1/bundles?token=«x» id="+strings.Repeat("0f", 32),
		"signing key: open /etc/a.key: no such file")
	checkTexts(t, Name, "C2 CompilerThre", "kworker/0:1H-kb", "x1Y2z3W4v5", "app -k «hunter2»", "app token=«12»")
	if got := Field("db_password", "x") + Field("job", "node"); got != Mark+"node" {
		t.Errorf("the fields gave %q", got)
	}
}

const (
	lower  = "abcdefghijklmnopqrstuvwxyz"
	upper  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits = "0123456789"
)

var alphabets = []string{
	lower, upper + digits, lower + digits, digits, digits + "abcdef", lower + upper + digits, lower + upper + digits + "+/",
	lower + upper + digits + "-_", lower + upper + digits + "!#$%&()*,.:;<=>?@[]^{|}~'\" ",
}

func draw(r *rand.Rand, length int) string {
	return drawFrom(r, alphabets[r.IntN(len(alphabets))], length)
}

func drawFrom(r *rand.Rand, alphabet string, length int) string {
	secret := make([]byte, length)
	for i := range secret {
		secret[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(secret)
}

// A password is short, and comes as a value. A token is long, and may stand at any byte.
func TestRandomSecretsAreNeverKept(t *testing.T) {
	r := rand.New(rand.NewPCG(12, 1))
	values := []string{"%s", "--opt=%s", "-x%s", "NAME=%s", "bob:%s", "https://u:%s@example.com", "https://example.com/%s", "a %s", `{"a":"%s"}`}
	for range 20_000 {
		args, _ := parseCase(everyday[1+r.IntN(len(everyday)-1)])
		secret := draw(r, 24+r.IntN(40))
		if i := r.IntN(len(args)); r.IntN(2) == 0 {
			at := r.IntN(len(args[i]) + 1)
			args[i] = args[i][:at] + secret + args[i][at:]
		} else if !slices.Contains([]string{"-h", "-m"}, args[i]) { // what follows these is a name
			secret = draw(r, 8+r.IntN(16))
			if isLowerName(secret) && all(secret, isLetter) && isPronounceable(secret) || len(secret) == 12 && all(secret, isHex) {
				continue // it passes for a name or an ID, where one is due
			}
			args = slices.Insert(args, i+1, fmt.Sprintf(values[r.IntN(len(values))], secret))
		}
		if clean, _ := Arguments(args); strings.Contains(strings.Join(clean, " "), secret) {
			t.Errorf("%q is in %q", secret, clean)
		}
	}
}

func FuzzArguments(f *testing.F) {
	for _, c := range append(corpus(f, "commands.txt"), everyday...) {
		f.Add(strings.NewReplacer("«", "", "»", "", " ", "¦").Replace(c))
	}
	f.Fuzz(func(t *testing.T, line string) {
		const secret = "zq9secretless7"
		for _, clean := range []func([]string) ([]string, int){Arguments, FullArguments} {
			args := append(strings.Split(line, "¦"), "--password="+secret)
			got, marks := clean(args)
			if len(got) != len(args) || marks == 0 || strings.Contains(got[len(got)-1], secret) {
				t.Errorf("%q became %q", args, got)
			}
		}
	})
}

func FuzzTexts(f *testing.F) {
	f.Add("nas:/a,b=c https://u@h/ -p 'x")
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "Zq7xK2mW9vB4nJ6hT1cY8"
		for i, clean := range []func(string) string{Text, MountOptions, MountSource} {
			if got := clean(text + " " + secret); strings.Contains(got, secret) && !strings.Contains(text, secret) {
				t.Errorf("cleaner %d left %q", i, got)
			}
		}
	})
}

func TestMissingFile(t *testing.T) {
	for name, want := range map[string]string{
		"ready":                              "ready",
		"/tmp/tmp.Xk3jP9aLq2/app.lock":       "/tmp/tmp.Xk3jP9aLq2/app.lock",
		"/srv/Xk3jP9aLq2Zz8wQ1mB7c":          "/srv/" + Mark,
		"wJalrXUtnFEMI/K7MDENG/bPxRfiCY3xQ9": Mark,
		"--password=hunter":                  Mark,
		"postgres://app:hunter@db1/shop":     "postgres://" + Mark + "@db1/shop",
	} {
		if got := MissingFile(name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

func TestAMainClassIsKnownByItsPlace(t *testing.T) {
	got, _ := Arguments([]string{"java", "-cp", "/srv/classes", "Bakery", "Hunter"})
	if want := []string{"java", "-cp", "/srv/classes", "Bakery", Mark}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
