"""Templates that test_jinja.py gives to both engines."""

VARIABLES = {
    "s": "  Héllo, wörld 😀\n",
    "n": [3, 1, 2],
    "d": {"b": 1, "a": [True, None, 1.5], "items": "mine", "it's": 'a "quote"\n\x7f\u200b'},
    "people": [
        {"name": "bo", "age": 30, "team": "x"},
        {"name": "Al", "age": 25, "team": "y"},
        {"name": "cy", "age": 30},
    ],
    "tree": [{"name": "a", "kids": [{"name": "b", "kids": [{"name": "c"}]}]}, {"name": "d"}],
    "nil": None,
    "huge": 2**64 - 1,
}

# One a line. Each is printed as an item of a list, which shows its type.
EXPRESSIONS = r"""
1, 1.0, 1e3, 1e16, 1.5e-7, 0.1 + 0.2, -0.0, 1_000, 0x1f, 0o17, 0b11, true, False, none, huge, (), (1,), {}, missing
'a' "b", '\n\t\\\'\x41\u00e9\U0001F600\101', "it's", d, {1: 2, 'a': {'b': (1, 2)}, 1: 3}, [1, 2,], {'a': {'b': 1}}
1 + 2 * 3, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7 / 2, 4 / 2, 7 // 2
-7 // 2, 7 % -3, -7 % 3, 7.5 // 2, -7.5 % 2, true + 1, +1
'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), 1 ~ none ~ missing ~ [1], 2 * 3 ~ 4, n[::-1] + n[1:]
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, true == 1, '1' == 1, [1] == (1,), 'a' < 'é', [1, 2] < [1, 3], [1] <= [1, 0]
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, missing == missing, missing == none, nil == none, missing != 1
'll' in s, '' in s, 2 in n, 'b' in d, 4 not in n, 1 in missing, not 1 in n, 'b' in d.keys(), not not n
0 or 'x', '' and 1, 1 and [] or {}, missing or nil, 1 if n else 2, 1 if nil, 1 if 0 else 2 if 0 else 3
s[3], s[-2], s[99], s[-99], s[-17], s[2:7], s[-3:], s[:-99], s[::-1], s[1::3], s[9:2:-2], s[5:2], s | length
n[0], n[-1], n[3], n.0, n[1:], n[:-1], n[::2], n[::-1][1:], n[-9:9], n[2:0:-1], n[none:none], (1, 2)[1:], n['a']
d.b, d['b'], d.nope, d['items'], d.items is callable, d.a.2, nil.x, nil[0], s.nope, d | attr('b'), n.append is defined
range(3), range(1, 7, 2) | list, range(3, 0, -1) | list, range(0) | list, range(9)[2:5] | list, range(5)[-1]
dict(a=1), dict(d, b=2).b, dict([('x', 1)]), dict(**{'k': 1}), namespace(a=1), namespace({'a': 2}).a, range(*[1, 3])
d.keys(), d.values() | list, {'a': 1}.items(), d.get('b')
d.get('z'), d.get('z', 0), d.copy() == d, n.index(2), n.count(1)
s.strip(), s.lstrip(), s.rstrip('\n😀 '), '\u3000a\x1c'.strip(), 'xxaxx'.strip(''), s.upper(), s.lower(), s.title()
'ßΟΔΟΣ İ'.lower(), 'ß'.upper(), 'hELLO wORLD'.capitalize(), "they're x-ray".title(), "they're x-ray (ok)" | title
s.split(), s.split(None, 1), s.rsplit(None, 1), 'a,b,,c'.split(',')
'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', maxsplit=1)
''.split(), ''.split(','), 'aaa'.rsplit('aa'), 'a\r\nb\n\nc\u2028'.splitlines(), 'a\nb'.splitlines(true)
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('=')
'a'.rpartition('='), '-'.join(['a', 'b']), '-'.join('é😀')
s.startswith('  H'), s.endswith(('x', '\n')), s.startswith('H', 2), 'ab'.removeprefix('a'), 'ab'.removesuffix('b')
s.find('w'), s.find('l', 6), s.rfind('l'), s.find('z')
s.index('😀'), s.count('l'), 'aaaa'.count('aa'), s.find('l', -5)
s.replace('l', 'LL'), s.replace('l', '', 2), 'é😀'.replace('', '-')
'aa'.replace('a', ''), 'ab'.replace('a', ''), 12 | replace(1, 3)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'A1'.isupper(), '1'.islower()
'é'.center(4, '*'), 'ab'.center(5), 'é'.ljust(3), 'é'.rjust(3, '.'), '-7'.zfill(4), 'a' | center(4)
'%s %r %d %5.2f|%-4s|%04d %x %+d %% %e' % ('é', 'é', 2.9, 3.14159, 'a', -42, 255, 1, 1e5)
'%s' % n, '%(b)s' % d, '%.1s' % 'éa'
'{} {}'.format(1, nil), '{1}{0}{x}{{}}'.format('a', 'b', x=n)
'{0[b]} {0.a[2]} {1!r}'.format(d, 'q'), '%s-%s' | format(1, 2)
'{:>5}|{:é^6}|{:<3}|{:05.1f}|{:,}|{:#x}|{:.0%}|{:+}|{:3}'.format('a', 'b', 1, -2.25, 1234567, 255, 0.5, 2, 'x')
d | tojson, d | tojson(indent=2), d | tojson(sort_keys=true, separators=(',', ':')), s | tojson(ensure_ascii=true)
[[], {}, (1,), 1e100, huge, '<&>\x01'] | tojson(indent='\t'), {1: 2, none: true} | tojson, n | tojson(indent=0)
missing | default('x'), nil | default('x'), '' | d('x', true)
missing | d, missing | string, nil | string, nil | trim, n | upper
missing | length, missing | list, missing | first, missing | join
missing | items | list, missing | trim, nil | map('upper') | list
'42' | int, ' -4.7 ' | int, 'x' | int, 'x' | int(7), '0x1f' | int(base=16)
2.9 | int, nil | int, true | int, '1e2' | float, 'x' | float
-3 | abs, -1.5 | abs, 2.5 | round, 2.675 | round(2), 7 | round
1250 | round(-2), 2.1 | round(0, 'ceil'), 2.19 | round(1, 'floor')
'a\n\nb\n' | indent, 'a\n\nb' | indent(1, true, true)
'a\nb' | indent('> '), 'one two_2, três' | wordcount, 'xax' | trim('x')
'the quick brown fox' | truncate(12, leeway=0)
'the quick brown fox' | truncate(12, true, '…', 0), 'short' | truncate(4)
('<a>' | e) ~ '', ('<' | safe + '<') ~ '', ('"' + '<' | safe) ~ ''
('<' | e | e) ~ '', ('<' | e | forceescape) ~ '', '<' | safe ~ '<'
n | first, n | last, [] | first, s | last, d | first
n | reverse | list, 'é😀' | reverse, 'é😀' | list, d | list, d | count
n | sort, n | sort(reverse=true), ['b', 'A', 'a'] | sort
['b', 'a', 'B'] | sort(case_sensitive=true), people | sort(attribute='age')
{'b': 1, 'A': 2} | dictsort, {'b': 1, 'a': 2} | dictsort(by='value', reverse=true), ['a', 'A', 1, 1.0] | unique | list
people | sort(attribute='age,name'), people | sort(true, attribute='age,name')
people | groupby('age') | map(attribute='grouper') | list, (people | groupby('age'))[1].list
n | min, n | max, [] | max, people | max(attribute='age'), n | sum
people | sum(attribute='age', start=1), [[1], [2]] | sum(start=[])
n | join, n | join(', '), people | join('/', attribute='name')
n | batch(2) | list, n | batch(2, 0) | list, d | items | first
people | map(attribute='team') | list, people | map(attribute='team', default='-') | list
n | map('string') | map('center', 3) | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1, ''] | select | list, n | select('in', [1, 2]) | list
people | selectattr('team') | list, people | rejectattr('team', 'defined') | list
tree | map(attribute='kids.0.name', default=0) | first
people | selectattr('age', 'equalto', 30) | map(attribute='name') | join
1 if [] | select else 0, people | groupby('age') | map('first') | list
1 is number, true is number, true is integer, 1.0 is float
true is boolean, 1 is true, false is false, nil is none, s is string
d is mapping, n is mapping, s is iterable, 1 is iterable, nil is iterable
d is sequence, d.keys() is sequence, n | select is sequence
missing is defined, missing is undefined, missing is iterable
missing is sequence, missing is none, nil is defined, d.z is not defined
4 is even, 4 is odd, 9 is divisibleby 3, 1 is eq(1), 1 is ne 1
1 is lt 2, 2 is ge 3, 1 is in n, nil is sameas none, 0 is sameas false
'ab' is lower, 'Ab' is upper, range is callable, s is callable
s is string and n is not string, strftime_now('%Y') | length, strftime_now('')
""".strip().splitlines()

TEMPLATES = [
    "",
    "a\n\n",
    "a\r\nb\rc { } %} #} {",
    "a\n  {% if true %}\n  b\n  {% endif %}\nc",
    "  {# note #}\n  {{ 1 }}\n\t{% if true %} x {% endif %}  {% if true %}y{% endif %}",
    "a \n {%- if true -%} \n b \u3000{{- 1 -}} \n {#- note -#} c{% endif %}",
    "a\n  {%+ if true +%}\nb{% endif %}\n  {#+ note +#}\n{{+ 1 }}",
    "  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ '}}' }}{{ '%}' }}{% set x = {'a': {'b': '#}'}} %}{{ x }}{{ 1, 2 }}{{ 'a\nb' }}{{ 3-1 -}} x",
    "{% if nil %}a{% elif missing %}b{% elif n %}c{% else %}d{% endif %}{% if false %}{{ 1 | nope }}{% endif %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for x in n %}{{ loop.previtem }}<{{ x }}>{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{{ loop.length }}{% endfor %}",
    "{% for x in n if x > 1 %}{{ x }}/{{ loop.length }}{{ loop.last }}{% endfor %}",
    "{% for x in n if x > 9 %}a{% else %}none{% endfor %}{% for x in missing %}{% else %}!{% endfor %}",
    "{% for x in n %}{% break %}{% else %}else{% endfor %}{% for x in n %}a{% else %}else{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 5 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}{% set ns.done = x == 1 %}{% endfor %}",
    "{% for a in 'é😀' %}{% for b in d %}{{ loop.index }}{{ b }}{% endfor %}{{ loop.index }}{{ a }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c, b, a }}{% endfor %}{% set p, q = 1, 2 %}{{ q, p }}",
    "{% for node in tree recursive %}{{ loop.depth }}{{ node.name }}({{ loop(node.kids) }}){% endfor %}",
    "{% for age, group in people | groupby('age') %}{{ age }}{{ group | length }}{% endfor %}",
    "{% set x = 1 %}{% for i in n %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% for i in n %}{% if loop.first %}{% set y = 1 %}{% endif %}[{{ y }}]{% endfor %}",
    "{% set n = n[1:] %}{% if true %}{% set z = 2 %}{% endif %}{{ n, z }}",
    "{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set a = 'x' * 300 + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a[-2:], b[-2:], c[-2:] }}",
    "{% set a = [0] * 20 + [1] %}{% set b = a + [a] %}{% set c = a + [3] %}{{ a, b, c }}",
    "{% set x %} a{{ 1 }} {% set inner = 1 %}{% endset %}"
    "[{{ x }}{{ inner }}]{% set y | trim | upper %} b {% endset %}{{ y }}",
    "{% filter upper | replace('A', '-') %}ab{{ s }}{% endfilter %}",
    "{% with a = 1, n = n[0] %}{{ a, n }}{% endwith %}{{ a, n }}",
    "{% generation %}a{% set x = 1 %}{% endgeneration %}{{ x }}",
    "{% macro m(a, b=a ~ '!', c=3) %}{{ a, b, c }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, c=0) }}{{ m() }}{{ m(b=2) | length }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}{{ m(*n, **{'z': 1}) }}",
    "{% macro f(k) %}{{ 1 if k < 2 else k * f(k - 1) | int }}{% endmacro %}{{ f(20) }}",
    "{% macro m() %}{{ late }}{{ x }}{% endmacro %}{% set late = 1 %}{% for x in n %}{{ m() }}{% endfor %}",
    "{% macro m(ns) %}{% set ns.v = ns.v + 1 %}{% endmacro %}{% set o = namespace(v=0) %}{{ m(o) }}{{ m(o) }}{{ o.v }}",
    "{% macro each(xs) %}{% for x in xs %}<{{ caller(x) }}>{% endfor %}{% endmacro %}"
    "{% for k in 'ab' %}{% call(v) each(n) %}{{ k }}{{ v }}{% endcall %}{% endfor %}",
    "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}"
    "{% for x in n %}{{ j() }}{{ c.current }}{{ c.next() }}{% endfor %}",
    "{% set ns = namespace() %}{% set ns.me = ns %}{% set ns.a, b = 1, 2 %}{{ ns.me.me.a, b }}",
    "{{ " + " + ".join(["'a'"] * 150) + " }}",
]

# jinja2 refuses each of these too.
REFUSED = [
    *(
        "{{",
        "{{ 1",
        "{{ }}",
        "{% if %}",
        "{% if 1 %}",
        "{% endif %}",
        "{% nope %}",
        "{# open",
        "{% raw %}a",
        "{{ 'a }}",
    ),
    *("{{ (1 }}", "{{ 1 2 }}", "{{ ? }}", "{{ n[1 }}", "{{ '\\x4' }}", "{% break %}", "{% set 1 = 2 %}", "{{ 0x }}"),
    *("{% set true = 2 %}", "{% for x in n %}{% endif %}", "{% call m %}{% endcall %}", "{% include 'x' %}"),
    *("{{ missing.x }}", "{{ missing[0] }}", "{{ missing + 1 }}", "{{ missing() }}", "{{ missing | tojson }}"),
    *("{{ 'a' + 1 }}", "{{ 'a' + nil }}", "{{ n + (1,) }}", "{{ 1 / 0 }}", "{{ 1 % 0 }}", "{{ 1 < 'a' }}", "{{ -s }}"),
    *("{{ 1 in s }}", "{{ 1 in nil }}", "{{ nil | length }}", "{{ n | select | length }}", "{{ n[::0] }}"),
    *("{{ n.append(1) }}", "{{ d.update({}) }}", "{{ d.pop('b') }}", "{{ s.__class__.__name__ }}", "{{ s() }}"),
    *("{{ 1 | nope }}", "{{ 1 is nope }}", "{{ s | trim(1, 2) }}", "{{ d | tojson(nope=1) }}", "{{ s.split('') }}"),
    *("{{ '%s %s' % 1 }}", "{{ '%s' % (1, 2) }}", "{{ '%d' % s }}", "{{ '{} {'.format(1) }}", "{{ '{1}'.format(1) }}"),
    *("{{ '-'.join(n) }}", "{{ s.index('z') }}", "{{ {[]: 1} }}", "{{ range(1, 2, 0) }}", "{{ nil[1:] }}"),
    *("{% for x in nil %}{% endfor %}", "{% set a, b = n %}", "{% set d.b = 1 %}", "{{ namespace(_a=1) }}"),
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=1) }}",
    "{% for x in n %}{{ loop(n) }}{% endfor %}",
]
